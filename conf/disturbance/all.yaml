# The four other sets at once. Needs a white-box model.
defaults:
  - /schema/disturbance
  - _self_

start_scale: 2.0
observation: 0.005
action: 0.05
push: 0.001
