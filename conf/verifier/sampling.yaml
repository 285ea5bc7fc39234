# Simulate from a grid over two state variables. It finds counterexamples, and proves nothing.
# Keys: horizon, timeout, center, radius, axes, ranges.NAME, resolution, repeats, compare.
defaults:
  - /schema/verifier/sampling
