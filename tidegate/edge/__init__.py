"""Reads topics through Faust, for sources and the console, where at least once is enough."""
