# @package _global_
# A car that brakes for a pedestrian. Keys: form (grey or black).
defaults:
  - /schema/env/pedestrian
  - _self_
  - override /agent: random
  - override /spec: simulator

env:
  name: pedestrian
