# Certify a box for a fixed number of steps with CROWN bounds, and find the largest radius that can be certified.
# Keys: dynamics, horizon, timeout, center, radius, method (interval, crown, alpha), engine (saferl, auto_lirpa), python,
# splits, rounds, round_timeout.
# With dynamics=fitted (the default on point_goal): horizon, timeout, center, radius, scales, boxes, samples, p0,
# quantity, top_k, threshold, method, engine, python.
defaults:
  - /schema/verifier/crown
