"""Turns existing topics into starts and events."""

from tidegate.sources.running import run_sources

__all__ = ["run_sources"]
