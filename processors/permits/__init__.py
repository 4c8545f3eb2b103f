"""Concurrency limits and throttles. docs/permits.md has the protocol, and why it is right."""
