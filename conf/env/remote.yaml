# @package _global_
# A simulation in other processes. Keys: command (required), servers, timeout.
defaults:
  - /schema/env/remote
  - _self_
  - override /agent: random
  - override /spec: simulator
