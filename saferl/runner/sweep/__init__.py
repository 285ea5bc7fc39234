"""Runs with many jobs: sweeps and safety cases."""
