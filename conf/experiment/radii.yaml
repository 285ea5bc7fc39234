# @package _global_
# A sweep over the size of the boxes that are verified. Other values: verifier.radius=A,B,C.
defaults:
  - override /verifier: smt

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      # With ++, as on saferl's command line, so that values given there replace these.
      ++verifier.radius: 0.005,0.01,0.02,0.05
