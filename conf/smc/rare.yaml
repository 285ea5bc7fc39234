# A violation probability far below what ordinary sampling reaches.
# Keys: method, max_episodes, epsilon, relative, kappa, sound, defensive.
defaults:
  - /schema/smc/rare
