"""Spares a light load one transaction: intake's commands go straight to this node's own homes.

They are logged with their turn, for replay. They must not overtake what intake has already put on
the log, here or on an earlier owner, so a home takes them only once it has read past all of that.
"""

from tidegate.schemas.limits import KIB
from tidegate.schemas.stored import envelopes
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.ports import Log

_MOST_COMMANDS = 64
_MOST_BYTES = 64 * KIB


def divert(assigned: AssignedPartitions, transaction: Transaction, *, allowed: bool) -> None:
    """Call it when the transaction has no commands but intake's."""
    commands = transaction.effects.commands
    allowed = allowed and sum(map(len, commands.values())) <= _MOST_COMMANDS
    for home in assigned.homes if commands else ():
        if home.number not in commands:
            continue
        if allowed and home.clear_from is not None and home.feed.position >= home.clear_from:
            packed = envelopes(commands[home.number])
            if len(packed) == 1 and len(packed[0]) <= _MOST_BYTES:
                transaction.direct[home.number] = packed[0]
                del commands[home.number]
                continue
        home.clear_from = None


def find_clear(assigned: AssignedPartitions, log: Log) -> None:
    """Between transactions, once no earlier owner of an input can still commit."""
    homes = [home for home in assigned.homes if home.clear_from is None]
    if homes and not any(feed.records for feed in assigned.feeds.values()):
        ends = log.ends([home.feed.shard for home in homes], stable=False)
        for home in homes:
            home.clear_from = ends[home.feed.shard]
