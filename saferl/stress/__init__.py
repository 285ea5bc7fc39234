"""Adaptive stress testing: the likeliest ways in which a loop fails."""
