# Start from a box twice as wide. Needs a white-box model.
defaults:
  - /schema/disturbance
  - _self_

start_scale: 2.0
