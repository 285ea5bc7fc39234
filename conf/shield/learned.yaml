# @package _global_
# Replace actions by a risk that is learned from exploration. It needs no model and proves nothing, so smc measures it.
# Keys: horizon, event, threshold, margin, steps, hold, mode, train, penalty.
defaults:
  - /schema/shield/learned
  - override /smc: fixed
