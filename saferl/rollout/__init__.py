"""The rollout engine: a closed loop in, traces out."""
