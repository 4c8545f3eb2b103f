"""Metrics, health and traces. None of their libraries is loaded until it is needed."""
