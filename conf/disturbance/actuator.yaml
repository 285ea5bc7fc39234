# Noise on a continuous action, or the chance that a discrete one is replaced at random.
defaults:
  - /schema/disturbance
  - _self_

action: 0.05
