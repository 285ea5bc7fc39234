# @package agent
# A full return comes early, from agents that still let the cart wander. Drills from all over the track, and training
# on, give agents that return to the middle.
steps: 250_000
stop_when_solved: false
starts: {x: [-2.3, 2.3], x_dot: [-1.5, 1.5], theta: [-0.1, 0.1], theta_dot: [-0.5, 0.5]}
learning_rate: 0.002
batch_size: 512
n_epochs: 5
eval_every: 25_000
