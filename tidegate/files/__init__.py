"""Reads the files that users write: JSON Lines, and Kafka properties."""
