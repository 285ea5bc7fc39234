# Monte Carlo search: ordinary episodes, as a baseline.
# Keys: those that all options share:
# episodes, top_k, distinct, horizon, baseline,
# reward.{marginalize, heuristic, event_bonus, likelihood_weight, event_weight, heuristic_weight, custom}.
defaults:
  - /schema/stress/mcs
