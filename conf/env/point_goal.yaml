# @package _global_
# Safety-Gymnasium's SafetyPointGoal1-v0. Agents train on a fast twin, and every other stage runs the real task.
# Keys: id, train_on, evaluate_on, max_steps, python.
defaults:
  - /schema/env/point_goal
  - _self_
  - override /agent: ppo
  - override /spec: point_goal

# A real episode takes most of a second.
monitor:
  episodes: 40
