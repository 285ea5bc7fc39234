# Learn an adversary as a table. Needs a grey box.
# Keys: state_mins, state_maxs, state_divs, act_mins, act_maxs, act_divs, alpha, gamma, eps, reverse_update,
# test_episodes, and those that all options share:
# episodes, top_k, distinct, horizon, baseline,
# reward.{marginalize, heuristic, event_bonus, likelihood_weight, event_weight, heuristic_weight, custom}.
defaults:
  - /schema/stress/qlearning
