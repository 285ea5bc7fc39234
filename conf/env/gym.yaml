# @package _global_
# Any registered Gymnasium environment.
# Keys: id (required; also module:Id), kwargs.NAME, wrappers, model, cost_key, max_steps.
defaults:
  - /schema/env/gym
  - _self_
  - override /agent: ppo
  - override /spec: gym
