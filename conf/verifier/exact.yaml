# The exact probability of a violation, and the likeliest violating path, on a finite environment.
# Keys: horizon (episode, a number, or null for all time), timeout, memory_gb, export.
defaults:
  - /schema/verifier/exact
