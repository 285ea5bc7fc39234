# Stay within the limits at which CartPole ends an episode.
# Keys: formula, params.NAME, extra.NAME.
defaults:
  - /schema/spec
  - _self_

formula: "G(abs(x) <= x_max & abs(theta) <= theta_max)"
params:
  x_max: 2.4
  theta_max: 0.20943951023931953 # 12 degrees
