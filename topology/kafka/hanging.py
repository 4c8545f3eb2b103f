"""Finds the transactions that hang in an app's topics. It changes nothing."""

import time
from contextlib import closing

from confluent_kafka.admin import AdminClient

from tidegate.topology.hangs import Hang, Stalls, describe_hangs, held_short_of
from tidegate.topology.kafka import clients, inquiries
from tidegate.topology.kafka.reader import KafkaReader
from tidegate.topology.ports import Shard
from tidegate.topology.settings import Settings
from tidegate.topology.topics import ALL, INTAKE, Layout

# A dead node's open transaction stalls every reader of what it wrote, for this long.
TRANSACTION_TIMEOUT_MS = 10_000
_SLACK_MS = 20_000  # a stock broker looks for expired transactions every 10 s, and fails over in 9
_LOOK_SECONDS = 0.25


def transaction_timeout_ms(settings: Settings) -> int:
    timeout_ms = clients.users_properties(settings).get(
        "transaction.timeout.ms", TRANSACTION_TIMEOUT_MS
    )
    return int(str(timeout_ms))


def patience_ms(settings: Settings) -> int:
    """For how long a node's transaction can stay open without hanging."""
    return transaction_timeout_ms(settings) + _SLACK_MS


def find_hanging(
    admin: AdminClient, app_name: str, settings: Settings, layout: Layout
) -> list[Hang]:
    """The app's partitions and group offsets that a transaction holds up, each with its remedy.

    It returns as soon as every transaction that was open at the call has ended, and otherwise
    after `patience_ms`. Missing topics are left out. Raises `NoAnswer` if Kafka gives none.
    """
    with closing(KafkaReader(admin, app_name, layout.epoch, settings)) as reader:
        found = inquiries.describe(admin, reader.names.values())
        reader.learn({short: found[name] for short, name in reader.names.items() if name in found})
        shards = reader.shards(ALL)
        ends = reader.ends(shards, stable=False)
        pending = {shard for shard in shards if shard[0] in (*INTAKE, "commands")}
        records, offsets = Stalls(patience_ms(settings)), Stalls(patience_ms(settings))
        while True:
            held = held_short_of(ends, reader.ends(shards, stable=True))
            pending -= reader.committed(pending).keys()
            ticks_ms = time.monotonic_ns() // 1_000_000
            hung: list[dict[Shard, int | None]] = [
                records.note(held, ticks_ms),
                offsets.note(dict.fromkeys(pending), ticks_ms),
            ]
            if sum(map(len, hung)) == len(held) + len(pending):
                return [it for each in hung for it in describe_hangs(app_name, layout.epoch, each)]
            time.sleep(_LOOK_SECONDS)
