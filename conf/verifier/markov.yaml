# Fit a Markov chain over the bins of the risk map, and find its chance of reaching a hazardous one.
# Keys: horizon, max_probability, horizons, threshold, unvisited_hazard, timeout.
defaults:
  - /schema/verifier/markov
