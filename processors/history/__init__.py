"""What is kept of ended runs: their indexes and counts on the node, and the rest in `history`."""
