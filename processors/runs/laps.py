"""Begins a run's next lap: its body goes from the top again, with a new payload and no journal.

The run keeps its row, and so its ids, keys, slots, deadlines, inbox and all who await it. It gets a
new token, so no report of the old lap counts. What else may come late for the old lap finds
nothing: a timer or permit names its wait's serial number, an event its lap, and a child its start.

Invariants:
- A run that is stopping begins no lap. So a stop finds the journal that it must undo.
- A message that the old lap's waits took, and its body did not, is first in the inbox again.
- Nothing that the run stores grows with the number of its laps.
"""

from msgspec.structs import replace

from tidegate.processors.lanes import patch_lane
from tidegate.processors.requests import inbox
from tidegate.processors.rows import Run
from tidegate.processors.runs import children, dispatch, journal, slots, waits
from tidegate.processors.runs.states import input_of, move
from tidegate.processors.turn import INLINE_BYTES, Turn
from tidegate.schemas.commands import Await, Continue
from tidegate.schemas.tasks import HANDLER, Entry, Sleep

# A body that only spins would fill the ledger, and keep a simulation's clock from moving.
MOST_HASTY = 1000
PAUSE_MS = 1000
_PAUSE = "continue_as_new#"


def begin_next(turn: Turn, run: Run, report: Continue) -> None:
    entries = journal.entries(turn, run)
    run.hasty = run.hasty + 1 if _was_hasty(turn, run, entries, report) else 0
    waits.close_all(turn, run)
    _put_back_unread(turn, run, entries, set(report.read))
    children.carry_over(turn, run)
    journal.clear(turn, run, entries)
    _replace_input(turn, run, report)
    if report.skipped:
        turn.note(run.id, "calls_skipped", run.workflow, names=report.skipped)
    dispatch.withdraw(turn, run)
    take_todays_code(turn, run)
    run.lap, run.lap_ms, run.batched = run.lap + 1, turn.now_ms, report.batched
    run.begun, run.undoable, run.culprit, run.shown, run.new_patches = None, False, None, -1, ()
    run.crashes, run.stalled, run.diverged, run.accepts_divergence = 0, False, False, False
    run.progress_ms, run.progress_mark = turn.now_ms, (-1, 0)
    if run.slots is not None:
        run.slots.put_off.clear()
    turn.note(run.id, "continued", run.workflow, lap=run.lap, version=run.version)
    if run.hasty > MOST_HASTY:
        _pause(turn, run, report)
    else:
        dispatch.make_ready(turn, run)
    dispatch.serve(turn)


def take_todays_code(turn: Turn, run: Run) -> None:
    """Pin a run to the version and patches that its workflow declares now."""
    rules = turn.plan.workflows[run.workflow]
    run.version, run.patches, run.retired = rules.version, tuple(rules.patches), rules.retired
    run.lane = patch_lane(run) if run.patches or run.retired else ""


def _was_hasty(turn: Turn, run: Run, entries: list[Entry], report: Continue) -> bool:
    """Whether a lap did nothing, or took no time and had no news from outside."""
    kinds = {each.kind for each in entries if each.name != _PAUSE} - {"now"}
    news = report.read or any(it.kind in ("update", "event") and not it.error for it in entries)
    return not kinds or (turn.now_ms <= run.lap_ms and not news)


def _pause(turn: Turn, run: Run, report: Continue) -> None:
    """Have the new lap begin with a sleep that its body does not know of."""
    sleep = Await(run.id, report.worker, report.token, _PAUSE, "sleep", Sleep(PAUSE_MS))
    waits.open_wait(turn, run, sleep)
    journal.loosen(turn, run, 0)
    run.lap_ms += PAUSE_MS
    slots.rest(turn, run)
    move(turn, run, "waiting")


def _put_back_unread(turn: Turn, run: Run, entries: list[Entry], read: set[int]) -> None:
    """A signal was read if the body got it, and an update if its handler has a result."""
    names, callers = {each.name for each in entries}, run.updates or {}
    for entry in entries:
        if entry.kind not in ("signal", "update") or entry.error is not None:
            continue
        if entry.seq not in read and entry.name + HANDLER not in names:
            inbox.put_back(turn, run, entry, callers.get(entry.cursor))
    run.updates = None


def _replace_input(turn: Turn, run: Run, report: Continue) -> None:
    given = replace(input_of(turn, run), payload=report.payload, events=report.events)
    size = len(report.payload) + len(report.events or b"")
    turn.charge(size)
    if run.input is None or size > INLINE_BYTES:
        turn.inputs.put(run.id, given)
        run.input = None
    else:
        run.input = given
