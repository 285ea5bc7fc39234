# Train PPO within a limit on the mean cost of an episode, or take it from the cache.
# Keys: cost_limit, cost_aim, kp, ki, kd, steps, deterministic, hidden, learning_rate, gamma, batch_size, envs,
# normalize, eval_every, eval_episodes, target_return, activation, n_steps, n_epochs, gae_lambda, clip_range, ent_coef,
# anneal, log_std_init, stop_when_solved, starts.NAME, drill_steps.
defaults:
  - /schema/agent/ppo_lagrangian
