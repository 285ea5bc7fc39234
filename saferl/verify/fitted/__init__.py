"""`verifier.dynamics=fitted`: checks on linear models that are fitted to episodes."""
