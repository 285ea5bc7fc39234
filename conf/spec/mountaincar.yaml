# Never hit the left wall.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - /schema/spec
  - _self_

formula: "G(position > wall)"
params:
  wall: -1.2
  goal: 0.5
extra:
  reaches_goal: "F(position >= goal)"
