# @package agent
# Rewards are dense, so a short horizon suffices. Gymnasium has no reward threshold for Pendulum.
steps: 120_000
gamma: 0.9
learning_rate: 0.002
eval_every: 4096
target_return: -180
