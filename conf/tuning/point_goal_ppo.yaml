# @package agent
# The twin is so fast that the network is the cost: many copies, large batches and few epochs.
# ReLU returns as much as tanh, and learns the edge of a hazard much sooner when the agent is repaired.
activation: relu
steps: 3_000_000
envs: 256
n_steps: 32
batch_size: 1024
n_epochs: 2
learning_rate: 0.002
anneal: true
gae_lambda: 0.9
ent_coef: 0.003
eval_every: 500_000
eval_episodes: 64
