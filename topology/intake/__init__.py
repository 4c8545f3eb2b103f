"""Turns input records and asks into commands. It holds no state, and calls the app's code."""
