# @package _global_
# Pendulum-v1, with a white-box model. Keys: max_steps.
defaults:
  - /schema/env/pendulum
  - _self_
  - override /agent: heuristic
  - override /spec: pendulum

env:
  name: pendulum
