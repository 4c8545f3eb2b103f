"""Commands: the only input of the processors. Each goes to the partition of its address, `to`."""

from tidegate.schemas.commands.base import Command as Command
from tidegate.schemas.commands.controls import *
from tidegate.schemas.commands.events import *
from tidegate.schemas.commands.reports import *
from tidegate.schemas.commands.requests import *
from tidegate.schemas.commands.runs import *
from tidegate.schemas.commands.starts import *
from tidegate.schemas.commands.upkeep import *


def _leaves(kind: type[Command]) -> list[type[Command]]:
    below = kind.__subclasses__()
    return [leaf for each in below for leaf in _leaves(each)] if below else [kind]


KINDS = _leaves(Command)
