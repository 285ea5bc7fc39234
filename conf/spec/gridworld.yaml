# Never be caught by a guard.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - /schema/spec
  - _self_

formula: "G(!caught)"
extra:
  reaches_goal: "F(goal)"
