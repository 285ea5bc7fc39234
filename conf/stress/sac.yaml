# Learn an adversary by soft actor-critic. Needs a grey box.
# Keys: steps, act_mins, act_maxs, gamma, max_buffer_size, hidden_sizes, num_q, activation, learning_rate, batch_size,
# start_steps, update_after, update_every, num_batches, polyak, target_entropy, save_dir, save_every, max_saved,
# test_episodes, value.{low, high, statistic, axes, directions, fixed, tolerance, max_cells},
# and those that all options share:
# episodes, top_k, distinct, horizon, baseline,
# reward.{marginalize, heuristic, event_bonus, likelihood_weight, event_weight, heuristic_weight, custom}.
defaults:
  - /schema/stress/sac
