# Never run dry or overflow, and keep each new position of the valve for three steps.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - /schema/spec
  - _self_

formula: "G(level >= low & level <= high) & G(switched -> G[1,2] !switched)"
params:
  low: 1
  high: 99
