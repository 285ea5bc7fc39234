# Allow the actions of low risk, on a finite environment.
# Keys: horizon, threshold, relative, mode (pre or post), train, penalty, memory_gb, export.
defaults:
  - /schema/shield/probabilistic
