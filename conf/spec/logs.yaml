# A recording brings no requirement, so formula must be given. The file's columns are its signals.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - /schema/spec
  - _self_
