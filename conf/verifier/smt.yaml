# Prove or refute the requirement from boxes of states, for a fixed number of steps, with Z3.
# Keys: dynamics, horizon, timeout, center, radius, boxes, presolve, splits, falsify, export, axes, ranges.NAME, resolution.
# With dynamics=fitted (the default on point_goal): horizon, timeout, center, radius, scales, boxes, samples, p0.
defaults:
  - /schema/verifier/smt
