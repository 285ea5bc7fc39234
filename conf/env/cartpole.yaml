# @package _global_
# CartPole-v1, with a white-box model. Keys: max_steps.
defaults:
  - /schema/env/cartpole
  - _self_
  - override /agent: dqn
  - override /spec: cartpole

env:
  name: cartpole
