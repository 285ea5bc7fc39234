# @package agent
# ReLU learns the sharp edge of a hazard in the lidar much sooner than tanh.
activation: relu
steps: 10_000_000
envs: 256
n_steps: 32
batch_size: 1024
n_epochs: 2
learning_rate: 0.002
anneal: true
gae_lambda: 0.9
ent_coef: 0.003
eval_every: 500_000
eval_episodes: 256
# Crossing a hazard saves much time, so the multiplier must grow large.
kp: 0.3
ki: 0.01
