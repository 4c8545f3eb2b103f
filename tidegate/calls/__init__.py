"""The calls that clients and simulations share. Nothing here knows of Kafka."""
