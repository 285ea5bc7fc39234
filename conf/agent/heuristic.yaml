# The environment's built-in controller. It has no keys.
defaults:
  - /schema/agent/heuristic
