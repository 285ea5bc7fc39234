# @package agent
# As for PPO: drills from all over the track, and training on, give agents that can be proved safe for all time.
stop_when_solved: false
starts: {x: [-2.3, 2.3], x_dot: [-1.5, 1.5], theta: [-0.1, 0.1], theta_dot: [-0.5, 0.5]}
eval_every: 5000
