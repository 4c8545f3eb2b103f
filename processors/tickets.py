"""Tickets and ranks: who asks a control for something, and where it stands in the queue.

Rows and commands hold both as text. That text is made and taken apart only here.

    job's ticket    <run id>.<serial>
    step's ticket   <run id>.<serial>.<name of its wait>
    rank            16 hex digits of priority, a mark if it is coming back, then its age
    age             12 hex digits of time, 12 of a serial number

A ticket begins with a run id, so it is also the address to which the control answers. Every
start makes a job's ticket, so that one stays plain text: an object for it slows every run.
"""

import struct
from functools import lru_cache
from typing import NewType

from msgspec import Struct

Rank = NewType("Rank", str)  # the lowest is served first
UNRANKED = Rank("")
_RETURNING = "!"  # sorts before any digit
PRIORITY_DIGITS = 16


class StepTicket(Struct, frozen=True, gc=False):
    """One attempt's request for permits. `serial` and `wait` identify the run's `Wait` row."""

    run_id: str
    serial: int
    wait: str

    @property
    def text(self) -> str:
        return f"{self.run_id}.{self.serial:x}.{self.wait}"


def first_ticket(run_id: str) -> str:
    """The ticket with which a new job asks its rate limits and its singleton."""
    return run_id + ".0"


def job_ticket(run_id: str, serial: int) -> str:
    """A further ticket for a job. Its serial number sets it apart from any that were withdrawn."""
    return f"{run_id}.{serial:x}"


def parse_step_ticket(ticket: str) -> StepTicket | None:
    """None if the ticket is a job's."""
    parts = ticket.split(".", 2)
    return StepTicket(parts[0], int(parts[1], 16), parts[2]) if len(parts) == 3 else None


def run_id_of(ticket: str) -> str:
    return ticket.partition(".")[0]


def job_rank(priority: float, first_ms: int, serial: int) -> Rank:
    """Higher priorities first, and within one priority the oldest."""
    return Rank(f"{priority_text(priority)}{_time_text(first_ms)}{serial.to_bytes(6).hex()}")


def priority_of(rank: str) -> str:
    """The part of a rank that stands for its priority. Higher priorities sort first."""
    return rank[:PRIORITY_DIGITS]


def returning(rank: str) -> Rank:
    """The rank with which a ticket comes back to a limit: ahead of its priority's newcomers."""
    return Rank(f"{rank[:PRIORITY_DIGITS]}{_RETURNING}{rank[PRIORITY_DIGITS:]}")


def is_returning(rank: str) -> bool:
    return _RETURNING in rank


def age_of(rank: Rank) -> str:
    """A job's rank without its priority, which another job can take over `with_age`."""
    return rank[PRIORITY_DIGITS:]


def with_age(rank: Rank, age: str) -> Rank:
    return Rank(rank[:PRIORITY_DIGITS] + age)


@lru_cache(maxsize=256)  # a turn's jobs share one time
def _time_text(at_ms: int) -> str:
    return f"{at_ms:012x}"


@lru_cache(maxsize=256)
def priority_text(priority: float) -> str:
    """The float's bits, changed so that higher priorities sort first as text."""
    (bits,) = struct.unpack(">Q", struct.pack(">d", priority + 0.0))
    return f"{bits if bits >> 63 else bits ^ (2**63 - 1):0{PRIORITY_DIGITS}x}"
