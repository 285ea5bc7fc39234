# @package _global_
# A tank with one valve. Keys: max_steps.
defaults:
  - /schema/env/watertank
  - override /agent: q_learning
  - override /spec: watertank
