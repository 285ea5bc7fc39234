# Nothing is disturbed.
# Keys: start_scale, start.NAME, observation, action, push, distribution (uniform or normal).
# A size is one number, a list with one for each component, or a mapping from component names.
defaults:
  - /schema/disturbance
