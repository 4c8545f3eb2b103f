"""Rejects the starts that would wait for ever, because a command of theirs was set aside as a bug.

Each gets the receipt `rejected`, and a dead letter that can be sent again. As after any rejection,
its id is free. The rest of its gate, lobby or paused group goes on. So does an event address's
backlog: its first step is tried again alone, and given up if it is the cause.
"""

from contextlib import suppress

from tidegate.processors.controls import identity, lobby, pause
from tidegate.processors.events import join
from tidegate.processors.rows import Job, Waiting
from tidegate.processors.starts import fates, jobs, letters, stopping
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.effects import load_command
from tidegate.schemas.errors import FormatError
from tidegate.schemas.starts import RoutedStart

REASON = "a bug in Tidegate: the start was set aside; send it again from dead-letters"


def remedy_for(skipped: c.Command) -> c.Strand | None:
    """What to handle in place of a command that was set aside. It reads no row, so cannot fail."""
    match skipped:
        case c.Arrive():
            return c.Strand(skipped.to, "arrival", skipped.start)
        case c.IdClaimed() | c.Subscribed() | c.Matched() | c.DelayOver() | c.MayClaim():
            return c.Strand(skipped.to, "start")
        case c.Claimed() | c.StartExpired() | c.Revalidated():
            return c.Strand(skipped.to, "start")
        case c.ClaimId() | c.Claim() | c.AwaitClaim():
            return c.Strand(skipped.ref, "start")
        case c.Subscribe():
            return c.Strand(skipped.subscriber.address, "start")
        case c.RateChecked() | c.SingletonTaken() | c.SingletonRefused() | c.PermitGranted():
            return c.Strand(skipped.to, "ticket")
        case c.PermitRefused():
            return c.Strand(skipped.to, "ticket")
        case c.CheckRate() | c.ReserveSingleton() | c.AskPermit():
            return c.Strand(skipped.ticket, "ticket")
        case c.TakeSingleton():
            return c.Strand(skipped.holder.ticket, "ticket")
        case c.BatchDue():
            return c.Strand(skipped.to, "job")
        case c.BurstDue():
            return c.Strand(skipped.to, "burst")
        case c.OpenGate():
            return c.Strand(skipped.to, "gate")
        case c.ServeLobby():
            return c.Strand(skipped.to, "lobby")
        case c.DrainHeld():
            return c.Strand(skipped.to, "held", group=skipped.group)
        case c.OfferMore():
            return c.Strand(skipped.to, "step" if skipped.alone else "backlog")
        case c.Relay():
            with suppress(FormatError):
                if isinstance(relayed := load_command(skipped.command), c.OfferMore):
                    return c.Strand(relayed.to, "backlog")
    return None


def on_strand(turn: Turn, command: c.Strand) -> None:
    address = command.to
    match command.via:
        case "arrival" if command.start is not None:
            _reject_arrival(turn, command.start)
        case "start":
            _reject_start(turn, turn.starts.get(address))
            _reject_job(turn, turn.jobs.find(address))  # a restart that was being validated
        case "burst" if (burst := turn.bursts.get(address)) and burst.latest:
            _reject_start(turn, turn.starts[burst.latest])
        case "gate" if (first := turn.gates.first(address)) and not turn.starts[first[1]].pending:
            _reject_start(turn, turn.starts[first[1]])
        case "lobby" if take := lobby.next_out(turn, c.ServeLobby(address, opens=True)):
            turn.send(c.Strand(take.holder.ticket, "ticket"))
        case "ticket":
            _reject_job(turn, jobs.by_ticket(turn, address))
        case "job":
            _reject_job(turn, turn.jobs.find(address))
        case "held":
            _reject_job(turn, pause.next_out(turn, command.group))
        case "backlog":
            turn.later(c.OfferMore(address, alone=True))
        case "step" if (subscriber := join.give_up_step(turn, address)) and subscriber.wait is None:
            turn.send(c.Strand(subscriber.address, "start"))


def _reject_arrival(turn: Turn, start: RoutedStart) -> None:
    fate = turn.fates.get(start.ref)
    if fates.is_taken(turn, start, fate):
        fates.ignore(turn, start)
        return
    row = Waiting(start, start.sent_ms, turn.now_ms)
    row.waiters = identity.take_requests(turn, start.ref, fate)
    fates.refuse(turn, row, "rejected", REASON)
    _free(turn, start)


def _reject_start(turn: Turn, row: Waiting | None) -> None:
    if row is not None:
        stopping.withdraw(turn, row, "rejected", REASON)
        _free(turn, row.start)


def _reject_job(turn: Turn, job: Job | None) -> None:
    if job is not None:
        rows = jobs.items_of(turn, job)
        jobs.refuse(turn, job, "rejected", REASON)
        for row in rows:
            _free(turn, row.start)


def _free(turn: Turn, start: RoutedStart) -> None:
    """Free a rejected start's id, and publish it as a dead letter."""
    if start.identity is not None:
        identity.free_rejected(turn, start.identity, start.ref)
    letters.publish(turn, start, "rejected", REASON)
