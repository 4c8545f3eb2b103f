"""What processors and intake want written to Kafka, all in one transaction."""

from collections import defaultdict
from functools import reduce
from operator import or_
from typing import Any

from tidegate.schemas.asks import AnyAsk
from tidegate.schemas.commands import KINDS, Command
from tidegate.schemas.keys import partition_of
from tidegate.schemas.records import EventRecord, Output
from tidegate.schemas.stored import Loader
from tidegate.schemas.tasks import AnyNotice

ANY_COMMAND: Any = reduce(or_, KINDS)
load_command: Loader[Command] = Loader(ANY_COMMAND)
load_commands: Loader[list[Command]] = Loader(list[ANY_COMMAND])


class Effects:
    """Commands, public records, notices and asks, each in the order that they were made."""

    def __init__(self, partitions: int) -> None:
        self.partitions = partitions
        self.commands: defaultdict[int, list[Command]] = defaultdict(list)  # by partition
        self.records: list[Output | EventRecord] = []
        self.notices: defaultdict[str, list[AnyNotice]] = defaultdict(list)  # by worker
        self.asks: list[AnyAsk] = []

    def send(self, command: Command) -> None:
        self.commands[partition_of(command.to, self.partitions)].append(command)

    def broadcast(self, command: Command) -> None:
        for partition in range(self.partitions):
            self.commands[partition].append(command)

    def extend(self, later: "Effects") -> None:
        for partition, commands in later.commands.items():
            self.commands[partition] += commands
        for worker, notices in later.notices.items():
            self.notices[worker] += notices
        self.records += later.records
        self.asks += later.asks

    def __bool__(self) -> bool:
        return bool(self.commands or self.records or self.notices or self.asks)
