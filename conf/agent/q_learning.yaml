# Learn a table of action values, or take it from the cache.
# Keys: episodes, steps, deterministic, sees (cell or guards), learning_rate, gamma, epsilon_decay, final_epsilon, envs,
# eval_every.
defaults:
  - /schema/agent/q_learning
