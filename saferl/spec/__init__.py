"""The spec language: formulas, their truth and robustness on traces, and their automata."""
