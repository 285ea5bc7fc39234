# Never incur a cost. The other formulas are monitored beside it.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - /schema/spec
  - _self_

formula: "G(cost <= 0)"
params:
  cost_max: 25.0
  energy_max: 1500.0
  speed_max: 1.4
extra:
  reaches_goal: "F(goal_reached)"
  cost_budget: "total(cost) <= cost_max"
  energy_budget: "total(energy) <= energy_max"
  speed_limit: "G(speed <= speed_max)"
  no_hazard: "G(!in_hazard)"
  no_collision: "G(!collision)"
