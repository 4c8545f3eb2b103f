"""Intake: stateless. It validates input, calls the user's functions, and sends commands."""

from tidegate.processors.intake.records import Intake, Source

__all__ = ["Intake", "Source"]
