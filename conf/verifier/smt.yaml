# Prove or refute the requirement from boxes of states, for a fixed number of steps, with Z3.
# Keys: horizon, timeout, center, radius, boxes, presolve, splits, falsify, export, axes, ranges.NAME, resolution.
defaults:
  - /schema/verifier/smt
