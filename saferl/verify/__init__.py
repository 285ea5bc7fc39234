"""Verifiers: each decides, or maps, whether a loop can violate a formula."""
