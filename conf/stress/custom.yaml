# A solver of your own: a function that is given the search.
# Keys: target (required), kwargs.NAME, and those that all options share:
# episodes, top_k, distinct, horizon, baseline,
# reward.{marginalize, heuristic, event_bonus, likelihood_weight, event_weight, heuristic_weight, custom}.
defaults:
  - /schema/stress/custom
