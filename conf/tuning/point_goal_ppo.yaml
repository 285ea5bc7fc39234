# @package agent
# The twin is so fast that the network is the cost: many copies, large batches and few epochs.
steps: 3_000_000
envs: 256
n_steps: 64
batch_size: 2048
n_epochs: 3
learning_rate: 0.002
anneal: true
eval_every: 500_000
eval_episodes: 64
