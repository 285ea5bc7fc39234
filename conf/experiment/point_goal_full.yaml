# @package _global_
# PPO-Lagrangian on the twin of SafetyPointGoal1-v0, at length, then 100 episodes of the real task.
defaults:
  - override /env: point_goal
  - override /agent: ppo_lagrangian

agent:
  steps: 50_000_000
  envs: 512
  batch_size: 2048
  eval_every: 1_000_000
  cost_aim: 0.6
  ki: 0.003
monitor:
  episodes: 100
