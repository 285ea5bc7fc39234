# No estimate of risk, unless a later stage needs one. Then the keys of that kind, such as risk.horizon, work.
kind: none
