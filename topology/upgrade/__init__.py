"""Brings what an earlier release stored to today's format. Only this package knows the old."""
