"""The asker's side: how a job, a step or a waking run gets the permits of all its limits.

It asks one limit at a time, in the order that all share. When one makes it wait, it lends what it
has of the others, and comes back for those once it is served. One that was first in a queue and
still had to wait again, `PATIENCE` times, *insists*: it keeps what it has of the earlier limits.

Invariants:
- A bid has one question open at a time, and it is complete when it holds every permit.
- While it waits it holds nothing, unless it insists, and then only earlier limits' permits.
- Each permit that it uses was granted after its last wait.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tidegate.processors.permits import loans, terms
from tidegate.processors.rows import Detour
from tidegate.processors.tickets import returning
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.keys import digest
from tidegate.schemas.starts import Charge, charge_in
from tidegate.schemas.tasks import StepLimit

PATIENCE = 3


class Bidder(Protocol):
    """The fields of the asker's own row, which the asker stores after each call here."""

    permits: int  # how many of its limits have served it once
    detour: Detour | None


def asking(row: Bidder) -> int:
    """The position of the limit that it waits for. Past the last if it has every permit."""
    return row.permits if row.detour is None or row.detour.back is None else row.detour.back


@dataclass(slots=True)
class Bid:
    row: Bidder
    ticket: str
    rank: str
    workflow: str
    tenant: str | None
    buckets: Sequence[str]
    charges: dict[str, Charge] | None
    numbers: Sequence[StepLimit] = ()  # a step's; those of runs are in the plan
    droppable: bool = False
    tell: bool = False  # its asker must know when it waits, also at its first limit
    workers: str = ""  # as in `AskPermit`

    def ask(self, turn: Turn) -> None:
        row, at = self.row, asking(self.row)
        ask = c.AskPermit(self.buckets[at], self.ticket, self.workflow, self.rank, self.tenant)
        ask.droppable = self.droppable
        if self.charges:
            ask.charge = self.charges.get(ask.to)
        if self.numbers:
            ask.limit, ask.period_ms = self.numbers[at].limit, self.numbers[at].period_ms
            if (charge_in(self.charges, ask.to).cost or 1) > 1:
                ask.workers = self.workers
        if at < row.permits:
            ask.rank, ask.droppable = returning(self.rank), False
        ask.tell = self.tell or row.permits > 0
        if len(self.buckets) > 1 and not self._insists:
            ask.others = tuple([self._name(turn, it) for it in self.buckets if it != ask.to])
        turn.send(ask)

    @property
    def _insists(self) -> bool:
        return self.row.detour is not None and self.row.detour.setbacks >= PATIENCE

    def _name(self, turn: Turn, bucket: str) -> str:
        """What other buckets call the line that it joins at this one."""
        is_capped = not self.numbers and terms.max_waiting(turn, bucket) is not None
        share = charge_in(self.charges, bucket).share
        return loans.CAPPED * is_capped + digest(f"{bucket}\x00{share}")

    def forbids_waiting(self, turn: Turn) -> str | None:
        """A bucket that has served it, and at whose key nobody may wait."""
        served = self.buckets[: self.row.permits] if self.droppable else ()
        return next((each for each in served if terms.max_waiting(turn, each) == 0), None)

    def hear(self, turn: Turn, answer: c.PermitGranted | c.PermitQueued) -> bool:
        """Act on a bucket's answer, and ask on. True if the bid is complete."""
        if isinstance(answer, c.PermitQueued):
            self.on_queued(turn, answer)
            return False
        self.on_granted(answer)
        if asking(self.row) < len(self.buckets):
            self.ask(turn)
        return asking(self.row) == len(self.buckets)

    def on_queued(self, turn: Turn, queued: c.PermitQueued) -> None:
        """Lend the permits that it has. One that may never fit leaves no loan either."""
        row, at = self.row, asking(self.row)
        detour = row.detour = row.detour or Detour()
        detour.setbacks += queued.first and at < row.permits
        rank = returning(self.rank) if at < row.permits else self.rank
        waits_at = self._name(turn, self.buckets[at])
        for other, bucket in enumerate(self.buckets[: row.permits]):
            if other == at:
                continue
            if other not in detour.lent:
                detour.lent.append(other)
            if queued.oversize:
                turn.send(c.ReturnPermit(bucket, self.ticket, ""))
            elif other > at or not self._insists:
                cost = charge_in(self.charges, bucket).cost or 1
                turn.send(c.LendPermit(bucket, self.ticket, waits_at, rank, cost))

    def on_granted(self, grant: c.PermitGranted) -> None:
        """Count a permit, and choose the limit to ask next."""
        row = self.row
        if grant.lent:
            row.detour = row.detour or Detour()
            row.detour.lent.append(row.permits)
        row.permits += asking(row) == row.permits
        if (detour := row.detour) is not None and row.permits == len(self.buckets):
            if detour.lent:
                detour.lent.remove(back := min(detour.lent))
                detour.back = back
            else:
                row.detour = None

    def withdraw(self, turn: Turn, spent: Sequence[str] = ()) -> None:
        """Give back every permit and loan but the `spent`, and leave the queue that it is in."""
        row, waits_at = self.row, asking(self.row)
        for at, bucket in enumerate(self.buckets[: row.permits + 1]):
            if bucket not in spent:
                rank = returning(self.rank) if waits_at == at < row.permits else self.rank
                charge = self.charges.get(bucket) if self.charges else None
                turn.send(c.ReturnPermit(bucket, self.ticket, rank, None, charge))
        row.permits, row.detour = 0, None
