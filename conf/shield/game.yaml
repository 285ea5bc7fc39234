# A shield that surely keeps the requirement, on a finite environment or one with a white-box model.
# Keys: mode (pre or post), train, penalty, memory_gb, timeout, export.
defaults:
  - /schema/shield/game
