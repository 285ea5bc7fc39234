# @package _global_
# Two aircraft and a collision-avoidance system. Keys: form (grey or black).
defaults:
  - /schema/env/collision
  - _self_
  - override /agent: random
  - override /spec: simulator

env:
  name: collision
