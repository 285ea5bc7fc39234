# @package agent
# The goal is rarely reached at first, so training is longer, in smaller updates.
steps: 200_000
n_steps: 16
n_epochs: 4
gae_lambda: 0.98
eval_every: 8192
