"""Environments with a finite model: what they share, toy-text tables, and the gridworld's parts."""
