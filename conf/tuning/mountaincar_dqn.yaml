# @package agent
# Every step has the same reward, and random actions never reach the goal. Untried states must stay attractive, so the
# values sink slowly, and the agent mostly follows them.
steps: 200_000
n_steps: 10
target_update_interval: 1024
final_epsilon: 0.05
buffer_size: 20_000
gradient_steps: 24
eval_every: 8192
