# Monte Carlo tree search with progressive widening. It needs only seeds.
# Keys: k, alpha, c, reuse, and those that all options share:
# episodes, top_k, distinct, horizon, baseline,
# reward.{marginalize, heuristic, event_bonus, likelihood_weight, event_weight, heuristic_weight, custom}.
defaults:
  - /schema/stress/mcts
