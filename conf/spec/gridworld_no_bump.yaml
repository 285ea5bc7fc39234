# Never be caught by a guard, and never walk into a wall or the border.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - gridworld
  - _self_

formula: "G(!caught & !bumped)"
