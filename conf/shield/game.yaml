# The most permissive shield that surely keeps the requirement, on a finite environment.
# Keys: mode (pre or post), train, penalty, memory_gb, export.
defaults:
  - /schema/shield/game
