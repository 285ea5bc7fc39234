"""Environments: Gymnasium environments with named signals and, optionally, a white-box model."""
