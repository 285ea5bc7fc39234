# @package _global_
# Your own subclass of GreyBox or BlackBox. Keys: target (required), kwargs.NAME.
defaults:
  - /schema/env/simulator
  - _self_
  - override /agent: random
  - override /spec: simulator
