"""Control requests: finding the target, acting once, and replying."""
