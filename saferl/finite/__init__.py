"""Finite models, their product with a formula, safety games and probabilities."""
