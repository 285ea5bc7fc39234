# Decide whether the violation probability is at most the threshold.
# Keys: threshold, max_episodes, and those that all options share:
# kappa, sound, properties.NAME, joint, max_seconds, resume, keep_samples, keep_traces.
defaults:
  - /schema/smc/test
