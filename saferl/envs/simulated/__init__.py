"""What runs a `Simulation`, here or in another process, and the shipped examples."""
