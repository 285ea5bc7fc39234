# @package _global_
# A sweep over the number of steps that are verified. Other values: verifier.horizon=A,B,C.
defaults:
  - override /verifier: smt

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      # With ++, as on saferl's command line, so that values given there replace these.
      ++verifier.horizon: 1,2,5,10,20
