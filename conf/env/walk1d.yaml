# @package _global_
# A random walk that fails at a threshold. Keys: threshold, horizon, form (grey or black).
defaults:
  - /schema/env/walk1d
  - _self_
  - override /agent: random
  - override /spec: simulator
