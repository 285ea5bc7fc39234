# @package _global_
# Q-learning on one gridworld map, with and without the game shield.
defaults:
  - override /env: gridworld
  - override /shield: game
  - override /comparison: shield
