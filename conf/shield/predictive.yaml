# Simulate each action and a backup policy after it, and replace the action if that shows a violation. Not a proof.
# Keys: horizon, backup (heuristic, a file, or python:TARGET), mode (pre or post), train, penalty.
defaults:
  - /schema/shield/predictive
