# Noise on what the agent sees. Needs continuous observations.
defaults:
  - /schema/disturbance
  - _self_

observation: 0.005
