"""Monitor, verify, shield and statistically check RL agents against one temporal-logic spec."""
