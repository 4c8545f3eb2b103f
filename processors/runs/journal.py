"""A run's journal: appending wakes the run, and going back drops what must be done again.

A worker refuses what its copy of the journal has no room for. But it cannot know what is on its
way, so the home judges each entry again as it is appended.
"""

from msgspec.structs import replace

from tidegate.processors.rows import Run
from tidegate.processors.runs import slots
from tidegate.processors.runs.dispatch import safe_below
from tidegate.processors.turn import Turn
from tidegate.schemas import limits
from tidegate.schemas.tasks import JOURNAL_FULL, UNDO, AnyNotice, Appended, Entry

_ON_LEDGER = ("step", "raised", "undo")
_NEVER_REFUSED = ("now", "undo")  # a few bytes, of what has been acted on already
_SHORT = 16  # entries


def _name(seq: int) -> str:
    return f"{seq:08x}"


def _size(turn: Turn, run: Run) -> int:
    if run.journal_bytes is None:
        run.journal_bytes = sum([entry.size for entry in entries(turn, run)])
    return run.journal_bytes


def has_room(turn: Turn, run: Run, size: int) -> bool:
    return not size or _size(turn, run) + size <= limits.JOURNAL_BYTES


def fitted(turn: Turn, run: Run, entry: Entry) -> Entry:
    """The entry if there is room for it. Otherwise it loses its traceback, or becomes a refusal."""
    if entry.kind in _NEVER_REFUSED or has_room(turn, run, entry.size):
        return entry
    if has_room(turn, run, len(entry.value or b"")):
        return replace(entry, traceback=None)
    kind = "step" if entry.kind == "raised" else entry.kind
    return replace(entry, kind=kind, value=None, traceback=None, error=JOURNAL_FULL)


def append(turn: Turn, run: Run, entry: Entry, *, own: bool = False, loose: bool = False) -> None:
    """Append an entry that is `fitted`. `own` ones came from the worker, which has their value."""
    run.journal_bytes = _size(turn, run) + entry.size
    entry = replace(entry, seq=run.entries, at_ms=turn.now_ms, binds=0 if loose else run.generation)
    run.entries += 1
    run.progress_ms = turn.now_ms
    run.undoable |= entry.undo
    store(turn, run.id, entry)
    turn.charge(len(entry.value or b""))
    if turn.plan.record_steps and entry.kind in _ON_LEDGER:
        turn.note(
            run.id,
            "step",
            run.workflow,
            name=entry.call,
            kind=entry.kind,
            attempts=entry.attempts,
            error=entry.error,
        )
    told = replace(entry, value=None) if own else entry
    tell(turn, run, Appended(run.id, run.token, told, safe_below(turn, run)))


def store(turn: Turn, run_id: str, entry: Entry) -> None:
    turn.journal.add(run_id, _name(entry.seq), entry)


def tell(turn: Turn, run: Run, notice: AnyNotice) -> None:
    """A run with no worker gets one, and hears the news with its task."""
    if run.state == "running" and run.worker is not None:
        run.news += 1
        turn.tell(run.worker, notice)
    elif run.state == "waiting":
        slots.wake(turn, run)
    turn.runs.save(run.id, run)


def entries(turn: Turn, run: Run) -> list[Entry]:
    """A short journal is read by its keys, which costs less than a scan."""
    if run.entries > _SHORT:
        return [entry for _, entry in turn.journal.all(run.id)]
    return [it for seq in range(run.entries) if (it := turn.journal.get(run.id, _name(seq)))]


def drop(turn: Turn, run: Run, seq: int) -> Entry | None:
    """Gives the entry, if there was one. The caller stores the run."""
    if (entry := turn.journal.get(run.id, _name(seq))) is not None:
        run.journal_bytes = _size(turn, run) - entry.size
        turn.journal.delete(run.id, _name(seq))
    return entry


def drop_all(turn: Turn, run: Run) -> None:
    for entry in entries(turn, run):
        turn.charge()
        turn.journal.delete(run.id, _name(entry.seq))


def clear(turn: Turn, run: Run, journal: list[Entry]) -> None:
    """Empty the journal, whose entries these are, and count from 0 again."""
    for entry in journal:
        turn.charge()
        turn.journal.delete(run.id, _name(entry.seq))
    run.entries = run.journal_bytes = 0


def failed_calls(run: Run, journal: list[Entry]) -> set[str]:
    """The calls whose failure ended or parked the run. The body dealt with any earlier ones."""
    last = {each.call: each for each in journal if UNDO not in each.name}
    failed = {call: each.seq for call, each in last.items() if each.error or each.kind == "retry"}
    for call in [call for call in failed if last[call].kind == "step" and last[call].cursor]:
        # An update's sender was told of its handler's refusal, so the two stay or go together.
        update = call.rpartition(":")[0]
        failed[call] = failed[update] = last[update].seq
    since = max((each.seq for call, each in last.items() if call not in failed), default=0)
    since = min(since, failed.get(run.culprit or "", since))
    return {call for call, seq in failed.items() if seq >= since}


def drop_calls(turn: Turn, run: Run, journal: list[Entry], calls: set[str]) -> None:
    for entry in journal:
        if entry.call in calls:
            drop(turn, run, entry.seq)
    run.undoable = bool(run.begun) or any(it.undo and it.call not in calls for it in journal)
    run.culprit = None


def loosen(turn: Turn, run: Run, since: int) -> None:
    """A replay need not reach the entries from `since` on, nor the calls that are under way."""
    for entry in entries(turn, run):
        if entry.seq >= since and entry.binds == run.generation:
            turn.charge(len(entry.value or b""))
            turn.journal.update(run.id, _name(entry.seq), replace(entry, binds=0))
    for name, wait in turn.waits.all(run.id) if run.waits else ():
        turn.waits.update(run.id, name, replace(wait, loose=True))
    run.begun = dict.fromkeys(run.begun or (), 0) or None
