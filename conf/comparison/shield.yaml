# Train and evaluate the agent without its shield too, and plot both. Keys: episodes, window.
defaults:
  - /schema/comparison/shield
