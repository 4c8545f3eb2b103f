"""What `Simulation`, `AsyncSimulation` and `tidegate simulate` are made of."""
