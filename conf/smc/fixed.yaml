# An interval for the violation probability from a given number of episodes, or from recorded ones.
# Keys: episodes, method, and those that all options share:
# kappa, sound, properties.NAME, joint, max_seconds, resume, keep_samples, keep_traces.
defaults:
  - /schema/smc/fixed
