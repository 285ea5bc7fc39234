"""The parts of `shield=game` on continuous states. `grid_synthesis` puts them together."""
