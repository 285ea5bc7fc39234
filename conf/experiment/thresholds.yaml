# @package _global_
# A sweep over CartPole's limit on the pole's angle. Other values: spec.params.theta_max=A,B,C.
defaults:
  - override /verifier: smt

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      # With ++, as on saferl's command line, so that values given there replace these.
      ++spec.params.theta_max: 0.05,0.1,0.15,0.2
