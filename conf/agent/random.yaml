# Uniformly random actions. It has no keys.
defaults:
  - /schema/agent/random
