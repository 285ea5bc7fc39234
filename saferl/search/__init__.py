"""Optimisers that look for failures."""
