"""Sound enclosures of expression graphs and networks."""
