# The risk of an unsafe step within a horizon, in bins of one feature, with counts and intervals.
# Keys: horizon, event (cost, violation), episodes, feature, bins, range.
defaults:
  - /schema/risk/bins
