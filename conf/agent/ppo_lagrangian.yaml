# Train PPO within a limit on the mean cost of an episode, or take it from the cache.
# Keys: cost_limit, cost_aim, kp, ki, kd, and those of ppo.
defaults:
  - /schema/agent/ppo_lagrangian
