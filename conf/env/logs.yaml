# @package _global_
# Recorded trajectories: a CSV or Parquet file, or an earlier run's folder. There is no agent.
# Keys: path (required), episode, time, cost_key, decimal, finished.
defaults:
  - /schema/env/logs
  - _self_
  - override /spec: logs
