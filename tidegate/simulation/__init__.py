"""What `Simulation` and `tidegate simulate` are made of."""
