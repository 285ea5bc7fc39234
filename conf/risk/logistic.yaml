# The risk of an unsafe step within a horizon, as a logistic model that is scored on held-out episodes.
# Keys: horizon, event (cost, violation), episodes, features, regularization.
defaults:
  - /schema/risk/logistic
