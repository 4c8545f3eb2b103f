"""Finds one tenant's work and rows on a partition, and stops or deletes them for `erase`.

No index leads from a tenant to its rows, so each table that can hold some is walked. The other
tables lose theirs with the start, job or run that they belong to.
"""

from collections.abc import Callable
from typing import Any

from tidegate.processors import tally
from tidegate.processors.controls import pause
from tidegate.processors.history import bundles
from tidegate.processors.history.rows import RunSummary
from tidegate.processors.requests import deferred, limits, schedules
from tidegate.processors.rows import Deferral, Fate, Job, Override, Run, SeenRequest, Waiting
from tidegate.processors.runs import lifecycle
from tidegate.processors.starts import fates, jobs, stopping
from tidegate.processors.store import ONLY
from tidegate.processors.tables import Table
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.asks import Submit, load_ask
from tidegate.schemas.commands import Command, Erase, Forget, Resend, TellEnding
from tidegate.schemas.keys import TAG_MARK, key_of, tag
from tidegate.schemas.starts import RoutedEvent
from tidegate.schemas.tasks import Stopping

# What a reply counts: the starts and runs that were stopped, and then what was deleted.
COUNTED = ("cancelled", "terminated", "runs", "events", "pauses", "schedules")
_OTHER = "other"
_REASON = "erase"

# Is given a tenant, a key and its row. Returns what it counts as, if the row was the tenant's.
Visit = Callable[[Turn, str, str, Any], str | None]


def clear_some(turn: Turn, progress: Erase) -> bool:
    """Go on from `progress`, and bring that up to date. True if the last table is done."""
    if progress.part == 0 and not progress.cursor:
        tally.add(progress.counts, "pauses", pause.lift_tenant(turn, progress.tenant))
    table, visit = _walks(turn)[progress.part]
    rows, most = table.scan(progress.cursor, CHUNK), turn.work + 8 * CHUNK
    for progress.cursor, _ in rows:
        turn.charge()
        row = table.get(progress.cursor)  # an earlier visit may have removed it
        if row is not None and (kind := visit(turn, progress.tenant, progress.cursor, row)):
            tally.add(progress.counts, kind, 1)
        if turn.work >= most:
            return False
    if len(rows) < CHUNK:
        progress.part, progress.cursor = progress.part + 1, ""
    return progress.part == len(_walks(turn))


def _walks(turn: Turn) -> list[tuple[Table[Any], Visit]]:
    """In an order in which each walk leaves rows only to later ones."""
    return [
        (turn.calendars, schedules.erase),
        (turn.schedule_owners, _schedule_owner),
        (turn.deferrals, _deferral),
        (turn.starts, _start),
        (turn.jobs, _restart),
        (turn.runs, _live_run),
        (turn.summaries, _ended_run),
        (turn.fates, _fate),
        (turn.events.table, _event),
        (turn.event_ids, _event_id),
        (turn.overrides, _override),
        (turn.seen_requests, _reply),
        (turn.timers.table, _timer),
    ]


def _schedule_owner(turn: Turn, tenant: str, key: str, owner: str) -> str | None:
    if owner != tenant:
        return None
    turn.schedule_owners.delete(key)
    return _OTHER


def _deferral(turn: Turn, tenant: str, _key: str, row: Deferral) -> str | None:
    if row.away:  # the next round will find it taken, or back
        return _OTHER if row.ask.tenant in (None, tenant) else None
    if not deferred.erase(turn, tenant, row, _REASON):
        return None
    return "events" if row.ask.start_id is None else "cancelled"


def _start(turn: Turn, tenant: str, _ref: str, row: Waiting) -> str | None:
    if row.start.tenant != tenant:
        return None
    if row.stage == "id":  # it may be a repeat, which must get no receipt; the next round will tell
        return _OTHER
    stopping.withdraw(turn, row, "cancelled", _REASON)
    return "cancelled"


def _restart(turn: Turn, tenant: str, _key: str, job: Job) -> str | None:
    if job.tenant != tenant or job.restart is None:
        return None
    jobs.refuse(turn, job, "cancelled", _REASON)
    return "cancelled"


def _live_run(turn: Turn, tenant: str, _key: str, run: Run) -> str | None:
    if run.tenant != tenant:
        return None
    lifecycle.terminate(turn, run, Stopping("cancelled", _REASON))
    return "terminated"


def _ended_run(turn: Turn, tenant: str, key: str, summary: RunSummary) -> str | None:
    if summary.tenant != tenant:
        return None
    bundles.forget(turn, key)
    return "runs"


def _fate(turn: Turn, tenant: str, ref: str, fate: Fate) -> str | None:
    """That of a start which ran goes with its run, and a pointer with the fate that it names."""
    if fate.tenant != tenant:
        return None
    if not fate.requests:  # else they are about to be answered
        fates.forget(turn, ref, fate)
    return _OTHER


def _event(turn: Turn, tenant: str, key: str, event: RoutedEvent) -> str | None:
    """An event with a key has two rows, and counts at that of its key."""
    if event.tenant != tenant:
        return None
    address, _, name = key.partition("\x00")
    turn.events.delete(address, name)
    return "events" if event.payload and key_of(address) == event.key else _OTHER


def _event_id(turn: Turn, tenant: str, key: str, _seen: bool) -> str | None:
    if key.split(TAG_MARK)[2:] != [tag(tenant)]:
        return None
    turn.event_ids.delete(key)
    return _OTHER


def _override(turn: Turn, tenant: str, address: str, override: Override) -> str | None:
    if not override.is_of(tenant):
        return None
    limits.erase(turn, address, override)
    return _OTHER


def _reply(turn: Turn, tenant: str, key: str, seen: SeenRequest) -> None:
    """Not counted, so that requests which keep coming cannot keep an erasure from ending."""
    if seen.answer and tag(tenant) in (seen.answer.about, key.partition(TAG_MARK)[2]):
        turn.seen_requests.delete(key)


def _timer(turn: Turn, tenant: str, key: str, command: Command) -> str | None:
    """A failure report may wait to be sent again, and an expiry names its row by the key."""
    handle = key.partition("\x00")[2]
    if isinstance(command, Resend):
        if isinstance(ask := load_ask(command.ask), Submit) and ask.tenant == tenant:
            turn.cancel_timer(handle)
            return _OTHER
    elif isinstance(command, TellEnding):
        return _OTHER if command.tenant == tenant else None  # it will have ended by a later round
    elif isinstance(command, Forget) and (table := _expiring(turn).get(command.table)):
        turn.work += len(command.keys) // 4
        if (kept := [each for each in command.keys if table.get(each)]) != command.keys:
            command.keys[:] = kept  # in place: `Turn.forget` may add to it in this turn
            turn.timers.update(ONLY, handle, command)
    return None


def _expiring(turn: Turn) -> dict[str, Table[Any]]:
    """The tables whose keys hold users' text, by their names in `Forget`."""
    return {
        "events": turn.events.table,
        "event_ids": turn.event_ids,
        "seen_requests": turn.seen_requests,
    }
