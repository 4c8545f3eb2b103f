"""What clients and simulations share: the calls that start work, send ops and read results."""
