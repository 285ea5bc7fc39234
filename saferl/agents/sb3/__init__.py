"""Stable-Baselines3's files, read as data."""
