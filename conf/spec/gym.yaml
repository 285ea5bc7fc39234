# An arbitrary environment brings no requirement. Without a formula the monitor measures G(!truncated) and gives no
# verdict, and whatever needs a requirement is refused.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - /schema/spec
  - _self_
