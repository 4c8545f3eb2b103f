"""What a table declares beside its rows: its owner, where a row belongs, and what it counts.

`store.py` declares each table with these, and `rehoming.py` reads them to move the rows.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from tidegate.processors import tally
from tidegate.processors.rows import Bucket, Deferral, Job, Meta, Run, Waiting, control_at
from tidegate.processors.tables import group_of_key
from tidegate.schemas.asks import Deferred
from tidegate.schemas.commands import Command
from tidegate.schemas.keys import control_of

# Adds one row, given with its key, to the counts of the partition that it has moved to.
Recount = Callable[[Meta, str, Any], None]


class Placement(Enum):
    """Which partition a row belongs to."""

    KEY = auto()  # that of the address which begins its key or group
    END = auto()  # that of the place which ends its key
    ID = auto()  # that of its field `id`
    VALUE = auto()  # the row is a run id: that run's
    EACH_VALUE = auto()  # the row is a list of run ids, each of which goes with its run
    TIMER = auto()  # the row is a command for later: that of whoever set it
    BACKLOG = auto()  # the row is a command for now: it is sent again
    OWN = auto()  # every partition has rows of its own, which are built anew


class TableSpec(NamedTuple):
    owner: str  # the module of this package that explains its rows, and keeps their invariants
    placement: Placement
    recount: Recount | None = None
    after_move: Callable[[str], Command] | None = None  # from a row's key, a command to send


def count_start(meta: Meta, _ref: str, row: Waiting) -> None:
    if row.stage != "job":  # a job counts its own items
        tally.add(meta.counts, tally.name("waiting", row.start.workflow, control_at(row.stage)), 1)


def deferred_tally(ask: Deferred) -> str:
    return tally.name("waiting", ask.workflow, "deploy")


def count_deferral(meta: Meta, _key: str, row: Deferral) -> None:
    tally.add(meta.counts, deferred_tally(row.ask), 1)


def count_job(meta: Meta, _key: str, job: Job) -> None:
    tally.add(meta.counts, tally.name("waiting", job.workflow, job.stage), job.counted)


def count_run(meta: Meta, _key: str, run: Run) -> None:
    tally.add(meta.counts, tally.name("runs", run.workflow, run.state), 1)


def count_permits(meta: Meta, address: str, bucket: Bucket) -> None:
    counts = {"": bucket.held + bucket.spent, "queued": bucket.waiting, "oversize": bucket.oversize}
    for detail, count in (counts | {"on_hold": int(bucket.hold_ms > 0)}).items():
        tally.add(meta.counts, tally.name("permits", control_of(address), detail), count)


def count_override(meta: Meta, address: str, _override: object) -> None:
    tally.add(meta.counts, tally.name("overrides", control_of(address)), 1)


def count_held(meta: Meta, key: str, _job_id: str) -> None:
    tally.add(meta.held, group_of_key(key), 1)


def count_load(meta: Meta, key: str, run_ids: list[str]) -> None:
    tally.add(meta.loads, group_of_key(key), len(run_ids))
