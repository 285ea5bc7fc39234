# Run until the interval for the violation probability is narrow enough.
# Keys: epsilon, relative, method, max_episodes, and those that all options share:
# kappa, sound, properties.NAME, joint, max_seconds, resume, keep_samples, keep_traces.
defaults:
  - /schema/smc/sequential
