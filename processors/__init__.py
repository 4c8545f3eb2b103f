"""Pure state machines: no I/O, and no clock or randomness of their own."""
