"""What a run does with the permits that admitted it: return them, take them again, settle them.

With `release_on_wait`, a run that leaves memory returns its concurrency permits. When it has news,
it bids for them again, ahead of every start, and stays `waiting` until it has them.

Invariant: `Run.slots` is None while the run holds them under the ticket that admitted it.
"""

import math

from tidegate.processors.permits import bids
from tidegate.processors.rows import Run, Slots
from tidegate.processors.runs import dispatch
from tidegate.processors.tickets import job_rank, job_ticket
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.keys import ControlName, control_of, kind_of
from tidegate.schemas.starts import Charge


def of(run: Run) -> list[str]:
    """The buckets of a run's concurrency limits."""
    return [address for address in run.route.permits if kind_of(address) == "concurrency"]


def bid_of(run: Run, slots: Slots) -> bids.Bid:
    who = (slots.ticket, slots.rank, run.workflow, run.tenant)
    return bids.Bid(slots, *who, slots.buckets, run.route.charges, tell=True)


def give_back(turn: Turn, run: Run) -> None:
    """Return a run's concurrency permits. Its throttles' were spent at admission."""
    if run.slots is not None:
        bid_of(run, run.slots).withdraw(turn)
        run.slots = None
    elif run.route.permits:
        for address in of(run):
            turn.send(c.ReturnPermit(address, run.permit_ticket or "", ""))


def rest(turn: Turn, run: Run) -> None:
    """Free the slots of a run that leaves memory, if its workflow says so. The caller stores it."""
    if run.slots and any(turn.waits.get(run.id, name) for name in run.slots.put_off):
        return  # or that step and the slots might never be had together
    if turn.plan.workflows[run.workflow].release_on_wait and of(run):
        give_back(turn, run)
        run.slots = Slots()


def wake(turn: Turn, run: Run) -> None:
    """Make a waiting run ready, once it has its slots. The caller stores it."""
    if run.slots is None:
        dispatch.make_ready(turn, run)
    elif not run.slots.ticket:
        serial = turn.serial()
        rank, buckets = job_rank(math.inf, turn.now_ms, serial), turn.plan.in_order(of(run))
        run.slots = Slots(job_ticket(run.id, serial), rank, buckets)
        bid_of(run, run.slots).ask(turn)
    elif bids.asking(run.slots) == len(run.slots.buckets):
        dispatch.make_ready(turn, run)


def settle(
    turn: Turn, charges: dict[str, Charge], costs: dict[str, int], ticket: str, used_ms: int
) -> None:
    """Replace the estimates at the throttles that have a cost. `costs` are as in `Settle`."""
    for address, charge in charges.items():
        if charge.cost is not None and kind_of(address) == "throttle":
            pool = ControlName.parse(control_of(address)).pool
            if (cost := costs.get(pool or "", costs.get(""))) is not None:
                turn.send(c.SettlePermit(address, ticket, used_ms, cost))


def settle_run(turn: Turn, run: Run, costs: dict[str, int]) -> None:
    settle(turn, run.route.charges or {}, costs, run.permit_ticket or "", run.admitted_ms)
