# A push on every state variable before each step. Needs a white-box model.
defaults:
  - /schema/disturbance
  - _self_

push: 0.001
