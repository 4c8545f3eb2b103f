"""Tidegate decides when workflow starts may run, and runs them durably on Kafka."""
