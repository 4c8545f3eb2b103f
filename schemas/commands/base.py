"""What every command has."""

from tidegate.schemas.stored import Tagged


class Command(Tagged):
    to: str
