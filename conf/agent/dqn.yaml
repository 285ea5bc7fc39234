# Train Stable-Baselines3's DQN, or take it from the cache.
# Keys: steps, deterministic, hidden, learning_rate, gamma, batch_size, envs, normalize, eval_every, eval_episodes,
# target_return, buffer_size, learning_starts, n_steps, train_freq, gradient_steps, target_update_interval,
# exploration_steps, final_epsilon, stop_when_solved, starts.NAME, drill_steps.
defaults:
  - /schema/agent/dqn
