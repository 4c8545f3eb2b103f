"""Passes intake's commands straight to this node's own partitions, which saves a transaction.

It is for light loads only. The commands are logged with their turn, so a replay has them too.

Invariant: they never overtake commands that intake, on this node or an earlier owner, has already
written to `commands`. So a partition takes them only once it has read up to its `clear_from`.
"""

from tidegate.schemas.limits import KIB
from tidegate.schemas.stored import envelopes
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.ports import Log

_MOST_COMMANDS = 64
_MOST_BYTES = 64 * KIB


def divert(assigned: AssignedPartitions, transaction: Transaction, *, allowed: bool) -> None:
    """Move what commands it can to `transaction.direct`. Call it right after intake has run."""
    commands = transaction.effects.commands
    allowed = allowed and sum(map(len, commands.values())) <= _MOST_COMMANDS
    for owned in assigned.partitions if commands else ():
        if owned.number not in commands:
            continue
        if allowed and owned.clear_from is not None and owned.buffer.position >= owned.clear_from:
            packed = envelopes(commands[owned.number])
            if len(packed) == 1 and len(packed[0]) <= _MOST_BYTES:
                transaction.direct[owned.number] = packed[0]
                del commands[owned.number]
                continue
        owned.clear_from = None  # these go through Kafka, and later ones must not overtake them


def find_clear_offsets(assigned: AssignedPartitions, log: Log) -> None:
    """Set each missing `clear_from` to the end of that partition's `commands`, if all is quiet.

    Call it between transactions, and only once no earlier owner of an input can still commit.
    """
    partitions = [owned for owned in assigned.partitions if owned.clear_from is None]
    if partitions and not any(buffer.records for buffer in assigned.buffers.values()):
        ends = log.ends([owned.buffer.shard for owned in partitions], stable=False)
        for owned in partitions:
            owned.clear_from = ends[owned.buffer.shard]
