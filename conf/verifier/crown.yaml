# Certify a box for a fixed number of steps with CROWN bounds, and find the largest radius that can be certified.
# Keys: horizon, timeout, center, radius, method (interval, crown, alpha), engine (saferl, auto_lirpa), python,
# splits, rounds, round_timeout.
defaults:
  - /schema/verifier/crown
