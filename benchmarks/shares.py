"""What a grant costs while few and many fair keys wait, on RocksDB. It needs no broker.

100,000 tickets wait at one concurrency limit, and each that is granted returns its permit and asks
again, so that as many go on waiting. A turn has 100 grants. The figures are CPU time.
"""

import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from tidegate.processors.partition import Partition
from tidegate.processors.tickets import job_rank
from tidegate.schemas.commands import AskPermit, ReturnPermit
from tidegate.schemas.effects import Effects
from tidegate.schemas.keys import bucket, partition_of
from tidegate.schemas.starts import Charge
from tidegate.topology.ports import Checkpoint
from tidegate.topology.store import RocksStore

WAITING, GRANTS, TURN = 100_000, 50_000, 100
_BUCKET = bucket("concurrency/pool:shared", None)
_OWN = partition_of(_BUCKET, 2)  # its tickets have their homes at the other partition


def _grant_us(keys):
    with tempfile.TemporaryDirectory() as folder, closing(RocksStore(Path(folder), "")) as store:
        partition, serials = Partition(_OWN, 2, store.backing(_OWN)), count()

        def ask(key):
            ticket = f"{1 - _OWN:08x}{(serial := next(serials)):012x}.{key}"
            charge = Charge(1 + serial % 5, f"tenant-{key}", 1.0 + key % 3)
            return AskPermit(
                _BUCKET, ticket, "w", job_rank(0, 0, serial), None, 3 * TURN, 0, charge
            )

        def turn(commands):
            partition.begin(0, effects := Effects(2))
            partition.apply(*commands)
            store.write({_OWN: partition.end(0)}, {_OWN: Checkpoint(0, 0)})
            return [each.to for each in effects.commands[1 - _OWN]]

        held, grants = [], 0
        for at in range(0, WAITING + TURN, TURN):
            held += turn([ask(n % keys) for n in range(at, at + TURN)])
        started = time.process_time()
        while grants < GRANTS:
            again = [ask(int(each.partition(".")[2])) for each in held]
            held = turn([*(ReturnPermit(_BUCKET, each, "") for each in held), *again])
            grants += len(held)
        return (time.process_time() - started) / grants * 1e6


def measure():
    return {"keys_100_us": _grant_us(100), "keys_100000_us": _grant_us(100_000)}
