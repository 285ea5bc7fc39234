# Retrain with penalties on high-risk states and on counterexamples, and compare before and after.
# Keys: rounds, steps, weight, threshold, radius, keep_return, episodes.
defaults:
  - /schema/repair/penalty
