"""Estimates, from episodes, of the risk of an unsafe step within a horizon."""
