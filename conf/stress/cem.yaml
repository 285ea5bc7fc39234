# Cross-entropy search, then refinement of each failure. Needs a grey box.
# Keys: population, elite, and those that all options share:
# episodes, top_k, distinct, horizon, baseline,
# reward.{marginalize, heuristic, event_bonus, likelihood_weight, event_weight, heuristic_weight, custom}.
defaults:
  - /schema/stress/cem
