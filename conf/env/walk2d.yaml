# @package _global_
# A point that drifts across a plane, and fails inside a disc. Keys: form (grey or black).
defaults:
  - /schema/env/walk2d
  - _self_
  - override /agent: random
  - override /spec: simulator

env:
  name: walk2d
