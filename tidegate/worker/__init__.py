"""Runs bodies: the executor, the context that bodies see, and the link to Kafka."""
