"""A start at its home: its route through the controls, and its receipt."""
