# Never reach the speed limit.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - /schema/spec
  - _self_

formula: "G(abs(theta_dot) < speed_max)"
params:
  speed_max: 8.0
  tilt: 0.3
extra:
  balances: "F(G(abs(theta) < tilt))"
