# The simulation never reports its failure event. Its distance guides the search.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - /schema/spec
  - _self_

formula: "G(!event)"
