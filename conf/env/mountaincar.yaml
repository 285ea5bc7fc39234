# @package _global_
# MountainCar-v0, with a white-box model. Keys: max_steps.
defaults:
  - /schema/env/mountaincar
  - _self_
  - override /agent: heuristic
  - override /spec: mountaincar

env:
  name: mountaincar
