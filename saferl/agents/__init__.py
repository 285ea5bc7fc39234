"""Agents: trained, loaded from a file, written in Python, or built in."""
