"""Sends dead letters again, for the command line and the console."""
