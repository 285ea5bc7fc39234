# @package _global_
# Decide the instances of a VNN-COMP benchmark. There is no environment and no agent.
# Keys: instances (required), method (interval, crown, alpha), timeout.
defaults:
  - /schema/verifier/vnnlib
  - override /env: null
