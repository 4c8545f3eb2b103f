"""Takes the answers for the bids of live runs: those of their steps, and those for their slots.

A run that must queue for its slots gives up the permits that its steps were granted, since whoever
holds the slots may be waiting for those. It asks again when it has the slots, and keeps them until
those steps have run.

Invariant: while a run queues for a slot, none of its steps holds a permit that it cannot use.
"""

from tidegate.processors.rows import Run, Slots
from tidegate.processors.runs import dispatch, journal, slots, step_permits
from tidegate.processors.tickets import run_id_of
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import PermitGranted, PermitQueued
from tidegate.schemas.tasks import Proceed


def on_step_answer(turn: Turn, answer: PermitGranted | PermitQueued) -> None:
    """Go on with an attempt's bid. An answer to a wait that has been closed is ignored."""
    if (found := step_permits.by_ticket(turn, answer.to)) is None:
        return
    run, name, wait = found
    turn.waits.update(run.id, name, wait)
    bid = step_permits.bid_of(run.id, name, wait, run)
    is_complete = bid.hear(turn, answer)
    step_permits.show_wait(turn, bid)
    if not is_complete:
        return
    if run.slots is not None and run.slots.queued:
        _put_off_steps(turn, run, run.slots)
    else:
        journal.tell(turn, run, Proceed(run.id, run.token, name, wait.note))


def on_slot_answer(turn: Turn, answer: PermitGranted | PermitQueued) -> None:
    """Go on with a waking run's bid. An answer to a ticket that no run has is ignored."""
    run = turn.runs.find(run_id_of(answer.to))
    if run is None or (own := run.slots) is None or own.ticket != answer.to:
        return
    turn.runs.save(run.id, run)
    if slots.bid_of(run, own).hear(turn, answer):
        own.queued = False
        for name in own.put_off:
            if (wait := turn.waits.get(run.id, name)) is not None:
                step_permits.ask(turn, run, name, wait)
        dispatch.make_ready(turn, run)
    elif isinstance(answer, PermitQueued):
        own.queued = True
        _put_off_steps(turn, run, own)


def _put_off_steps(turn: Turn, run: Run, own: Slots) -> None:
    for name, wait in turn.waits.all(run.id) if run.waits else ():
        if dispatch.is_granted(wait):
            step_permits.give_back(turn, run.id, name, wait)
            turn.waits.update(run.id, name, wait)
            own.put_off.append(name)
    turn.runs.save(run.id, run)
