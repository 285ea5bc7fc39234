# @package _global_
# Reach a goal unseen by the guards. Keys: map (a file, seven_a, seven_b or generated), vision, terminate_if_caught,
# max_steps; for a generated map size, walls, guards, goals, seed.
defaults:
  - /schema/env/gridworld
  - override /agent: q_learning
  - override /spec: gridworld
