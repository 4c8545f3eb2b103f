"""Faults on real brokers: `python -m tests.chaos`. It is not part of `make test`."""
