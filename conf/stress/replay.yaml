# Replay a saved failure, or play a saved adversary or a baseline.
# Keys: path (required: a file, random or null), start.NAME, value (as for sac), and those that all options share:
# episodes, top_k, distinct, horizon, baseline,
# reward.{marginalize, heuristic, event_bonus, likelihood_weight, event_weight, heuristic_weight, custom}.
defaults:
  - /schema/stress/replay
