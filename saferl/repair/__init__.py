"""Retrains an agent away from where it is unsafe."""
