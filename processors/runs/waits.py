"""Keeps a run's durable waits: for a time, a message, an event, permits or a child.

A worker reports a wait, and `open_wait` stores it and sets up what will end it: a timer, a
subscription, a request for permits or a child's start. When that comes, `_resolve` closes the wait
and appends the result to the journal, which wakes the run. Meanwhile the run needs no worker. A
wait for permits has no result: it stays open, holding them, until its attempt ends.

Invariants:
- A run has one wait of each name, so a repeated report opens nothing. `run.waits` counts them.
- A wait is resolved at most once. What comes for it after it was closed is ignored.
- Closing a wait cancels its timer, its subscription and its tickets.
- A timeout does not overtake an event or message that was sent in time.
- Messages whose names are awaited at once enter the journal in the order in which they came.
"""

from msgspec.structs import replace

from tidegate.processors.history import bundles
from tidegate.processors.requests import inbox
from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs import children, dispatch, journal, stalls, step_permits
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas import commands as c
from tidegate.schemas.keys import call_in_lap, call_of, event_bucket, event_buckets, identity
from tidegate.schemas.limits import LATEST_MS
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.stored import dump
from tidegate.schemas.tasks import (
    AGAIN,
    EXPIRED,
    JOURNAL_FULL,
    PERMITS,
    RESULT,
    Entry,
    ForChild,
    ForEvent,
    ForMessage,
    ForPermits,
    Sleep,
    StartChild,
)

_MOST_CUT_SHORT = 50
_TIMED_OUT = ErrorInfo("WaitTimeout", "nothing came in time")
_FORGONE = ErrorInfo("Forgone", "the body stopped waiting")


def open_wait(turn: Turn, run: Run, report: c.Await) -> None:
    name, what = report.name, report.what
    if (old := turn.waits.get(run.id, name)) is not None:
        if isinstance(what, ForPermits) and old.note != report.note:
            step_permits.ask_again(turn, run, old, report)
        return
    last_round = None if report.replaces is None else journal.drop(turn, run, report.replaces)
    wait = Wait(report.kind, what, report.note, turn.serial(), turn.now_ms)
    wait.attempts, wait.error, wait.traceback = report.attempts, report.error, report.traceback
    if last_round is not None and report.kind != "retry":  # to the body it is all one wait
        wait.started_ms = last_round.started_ms
    turn.waits.add(run.id, name, wait)
    run.waits += 1
    turn.runs.save(run.id, run)
    over = c.WaitOver(run.id, name, wait.serial)
    match what:
        case Sleep():
            wait.until_ms = max(turn.now_ms + what.duration_ms, what.until_ms or 0)
            wait.timer = turn.set_timer(over, wait.until_ms, workflow=run.workflow)
            if what.budget is not None:
                turn.budgets.add(what.budget, f"{run.id}\x1f{name}", run.id)
        case ForMessage():
            path = [identity(run.workflow, run.start_id)]
            _set_deadline(turn, run, wait, turn.relayed(path, over), what.until_ms)
            deliver(turn, run)
            if turn.waits.get(run.id, name) is not None:
                stalls.time_wait(turn, run, name, wait)
                if what.name not in (run.inbox or ()):
                    _note_awaiting(turn, run, wait, what)
        case ForEvent():
            if last_round is not None:
                stall_ms = stalls.due_ms(turn, wait)
                wait.stalled = stall_ms is not None and stall_ms <= last_round.at_ms
            stalls.time_wait(turn, run, name, wait)
            path = event_buckets(what.event, what.key)
            _set_deadline(turn, run, wait, turn.relayed(path, over), what.until_ms)
            subscriber = c.Subscriber(
                run.id, what.since_ms, what.until_ms, call_in_lap(name, run.lap)
            )
            subscriber.taken, subscriber.knows_gap = what.taken, what.knows_gap
            subscriber.tenant = run.tenant
            turn.send(c.Subscribe(event_bucket(what.event, what.key), subscriber, what.after))
        case ForPermits():
            step_permits.ask(turn, run, name, wait)
        case StartChild():
            _start_child(turn, run, name, wait)
        case ForChild():
            _resolve_child(turn, run, what.name)


def _note_awaiting(turn: Turn, run: Run, wait: Wait, what: ForMessage) -> None:
    detail = {"kind": wait.kind, "name": what.name.partition(":")[2], "until": wait.until_ms}
    turn.note(run.id, "awaiting", run.workflow, **detail, start_id=run.start_id, tenant=run.tenant)


def _set_deadline(turn: Turn, run: Run, wait: Wait, over: c.Command, at_ms: int) -> None:
    """Set a wait's timeout. It takes the path of what is awaited, so it cannot overtake it."""
    if at_ms < LATEST_MS:
        wait.until_ms = at_ms
        wait.timer = turn.set_deadline(over, max(at_ms, turn.now_ms), run.workflow)


def close(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    """Delete a wait with no result, and release what it holds. The caller stores the run."""
    turn.waits.delete(run.id, name)
    run.waits -= 1
    turn.cancel_timer(wait.stall_timer)
    match what := wait.what:
        case Sleep():
            turn.cancel_timer(wait.timer)
            if what.budget is not None:
                turn.budgets.delete(what.budget, f"{run.id}\x1f{name}")
        case ForMessage():
            turn.cancel_deadline(wait.timer)
        case ForEvent():
            turn.cancel_deadline(wait.timer)
            subscriber = c.Subscriber(run.id, 0, wait=call_in_lap(name, run.lap))
            turn.send(c.Unsubscribe(event_bucket(what.event, what.key), subscriber))
        case ForPermits():
            step_permits.give_back(turn, run.id, name, wait)


def close_all(turn: Turn, run: Run) -> None:
    for name, wait in turn.waits.all(run.id) if run.waits else ():
        close(turn, run, name, wait)


def cut_short(turn: Turn, run: Run) -> None:
    """Close the waits of a run that ends. They get no entry, so keep them for `describe`."""
    first = turn.waits.scan(run.id, _MOST_CUT_SHORT)
    run.cut_short = [(name, wait.shown_kind, wait.started_ms) for name, wait in first]
    close_all(turn, run)


def close_for_parking(turn: Turn, run: Run, intact: bool) -> None:
    """Close what `resume` will ask for anew.

    A parked run holds no step's permit. After a failure, only sleeps and children on their way
    go on.
    """
    for name, wait in turn.waits.all(run.id) if run.waits else ():
        if isinstance(wait.what, ForPermits) or not (intact or wait.kind in ("sleep", "child")):
            close(turn, run, name, wait)


def forgo(turn: Turn, run: Run, call: str) -> None:
    """Close the waits of a cancelled call, so that it takes no permit, message or event."""
    end_attempt(turn, run, call)
    if (wait := turn.waits.get(run.id, call)) and isinstance(wait.what, ForMessage):
        _resolve(turn, run, call, wait, error=_FORGONE)
    elif (wait := turn.waits.get(run.id, call + AGAIN)) and isinstance(wait.what, ForEvent):
        close(turn, run, call + AGAIN, wait)


def end_attempt(turn: Turn, run: Run, call: str) -> None:
    """Return the permits of a step's attempt that is over."""
    if run.waits:
        name = call + PERMITS
        if (wait := turn.waits.get(run.id, name)) is not None:
            close(turn, run, name, wait)


def end_attempts(turn: Turn, run: Run) -> None:
    """Return the permits of a run that lost its worker. Those granted count as used."""
    for name, wait in turn.waits.all(run.id) if run.waits else ():
        if dispatch.is_granted(wait):
            step_permits.begin(turn, run, name, wait)
            close(turn, run, name, wait)


def withdraw_asks(turn: Turn, run: Run) -> None:
    """Give up the permits of a run that is being undone, but for steps that it must finish."""
    for name, wait in turn.waits.all(run.id) if run.waits else ():
        must_finish = wait.begun or name.removesuffix(PERMITS) in (run.begun or ())
        if isinstance(wait.what, ForPermits) and not must_finish:
            close(turn, run, name, wait)


def _resolve(
    turn: Turn,
    run: Run,
    name: str,
    wait: Wait,
    value: bytes | None = None,
    error: ErrorInfo | None = None,
    cursor: str = "",
    event: str = "",
    is_post: bool = False,
) -> None:
    """Close a wait, and append its result to the journal."""
    close(turn, run, name, wait)
    entry = Entry(name, wait.kind, value, started_ms=wait.started_ms, note=wait.note, cursor=cursor)
    entry.attempts, entry.error, entry.traceback = (
        wait.attempts,
        error or wait.error,
        wait.traceback,
    )
    entry.event, entry.is_post = event, is_post
    journal.append(turn, run, journal.fitted(turn, run, entry), loose=wait.loose)


def _find(turn: Turn, run_id: str, name: str) -> tuple[Run, Wait] | None:
    run, wait = turn.runs.find(run_id), turn.waits.get(run_id, name)
    return None if run is None or wait is None else (run, wait)


def on_wait_over(turn: Turn, over: c.WaitOver) -> None:
    found = _find(turn, over.to, over.name)
    if found is None or found[1].serial != over.serial:
        return
    run, wait = found
    if isinstance(wait.what, ForMessage) and run.checking:
        _time_out_soon(turn, run, over.name, wait)
    elif isinstance(wait.what, ForMessage) and wait.what.name in (run.inbox or ()):
        wait.timer = None  # its message has come, and only stays behind a rival
        turn.waits.update(run.id, over.name, wait)
    else:
        error = None if isinstance(wait.what, Sleep) else _TIMED_OUT
        _resolve(turn, run, over.name, wait, error=error)


def on_offer(turn: Turn, offer: c.Offer) -> None:
    name = call_of(offer.wait or "")
    if (found := _find(turn, offer.to, name)) and offer.wait == call_in_lap(name, found[0].lap):
        (run, wait), event = found, offer.event
        if event.payload:
            _resolve(turn, run, name, wait, event.payload, cursor=offer.cursor, event=event.serial)
        else:
            _resolve(turn, run, name, wait, error=EXPIRED, event=event.serial)


def deliver(turn: Turn, run: Run) -> None:
    """Give the oldest awaited message to the oldest wait for it, for as long as there is one.

    The names that a body awaits at once are *rivals*, and its worker reports them before their
    waits. A message stays behind an older one of a rival name, even while that has no open wait:
    the body has yet to hear that this wait has won, and will then wait again or report new rivals.
    """
    if not run.waits or not run.inbox:
        return
    awaited: dict[str, list[tuple[str, Wait]]] = {}
    for name, wait in sorted(turn.waits.all(run.id), key=lambda it: it[1].serial):
        if isinstance(wait.what, ForMessage):
            awaited.setdefault(wait.what.name, []).append((name, wait))
    while names := [it for it in run.inbox if awaited.get(it) or it in run.rivals]:
        message = min(names, key=lambda it: inbox.place_of_first(turn, run.id, it))
        if not awaited.get(message):
            return
        _give(turn, run, message, awaited[message])


def _give(turn: Turn, run: Run, message: str, waits: list[tuple[str, Wait]]) -> None:
    """End the first of these waits with a message, and take it from the list.

    If the journal has no room for the message, the wait fails and the message stays in the inbox.
    """
    assert run.inbox is not None
    (name, wait), request = waits.pop(0), inbox.first(turn, run.id, message)
    if not journal.has_room(turn, run, len(request.value or b"")):
        _resolve(turn, run, name, wait, error=JOURNAL_FULL)
        return
    cursor = inbox.drop_first(turn, run.id, run.inbox, message)
    if request.op == "update" and request.caller is not None:
        run.updates = {**(run.updates or {}), cursor: request.caller}
    run.has_read |= not request.is_post
    _resolve(turn, run, name, wait, request.value, cursor=cursor, is_post=request.is_post)
    for name, wait in waits:
        if wait.timer is None and wait.until_ms is not None:  # its timeout was put off
            _time_out_soon(turn, run, name, wait)


def _time_out_soon(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    over = c.WaitOver(run.id, name, wait.serial)
    wait.timer = turn.set_deadline(over, turn.now_ms + 1, run.workflow)
    turn.waits.update(run.id, name, wait)


def _start_child(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    assert isinstance(wait.what, StartChild)
    if earlier := children.start(turn, run, name, wait.what):
        _resolve(turn, run, name, wait, cursor=earlier.start_id)
    elif (child := turn.children.get(run.id, name)) and not child.again:
        # The payload is on its way, and all of a run's waits are often read together.
        wait.what = replace(wait.what, payload=b"")
        turn.waits.update(run.id, name, wait)


def on_child_routed(turn: Turn, routed: c.ChildRouted) -> None:
    child = turn.children.get(routed.to, routed.name)
    if child is None or child.start_id != routed.start_id or child.again:
        children.on_carried_routed(turn, routed)
        return
    child.deadlock, child.tenant = children.deadlock(turn, child, routed), routed.tenant
    turn.children.update(routed.to, routed.name, child)
    if found := _find(turn, routed.to, routed.name):
        _resolve(turn, found[0], routed.name, found[1], cursor=child.start_id)


def on_child_ended(turn: Turn, ended: c.ChildEnded) -> None:
    parent = bundles.find(turn, ended.to)  # if it has ended, a restart may yet need this
    child = turn.children.get(ended.to, ended.name)
    if parent is None:
        return
    if child is None or child.start_id != ended.ending.start_id:
        if children.drop_carried(turn, ended):
            bundles.child_ended(turn, parent)
        return
    if child.ending is not None and child.ending.status == "succeeded":
        return  # news of a failed generation may come late, if it had many to tell
    if child.ending is None:
        bundles.child_ended(turn, parent)
    children.keep_ending(turn, ended.to, ended.name, child, ended.ending)
    if child.again:
        if found := _find(turn, ended.to, ended.name):
            _start_child(turn, found[0], ended.name, found[1])
    elif parent.state != "ended":
        _resolve_child(turn, parent, ended.name)


def _resolve_child(turn: Turn, run: Run, name: str) -> None:
    """End the wait for a child's result, if the child has ended or can never start."""
    wait_name = name + RESULT
    wait, child = turn.waits.get(run.id, wait_name), turn.children.get(run.id, name)
    if wait is None or child is None:
        return
    if (ending := children.ending_of(turn, run.id, name, child)) is not None:
        failure = ending.error or ErrorInfo(ending.status, ending.reason or "")
        error = None if ending.status == "succeeded" else failure
        _resolve(turn, run, wait_name, wait, dump(replace(ending, step_ids=None)), error)
    elif child.deadlock is not None:
        _resolve(turn, run, wait_name, wait, error=ErrorInfo("WouldDeadlock", child.deadlock))


def release_budget(turn: Turn, request: c.Request, after: str) -> tuple[int, str | None]:
    """End some sleeps of the runs that a budget holds, so that they check it again.

    Returns how many, and where to go on if there may be more.
    """
    holds, released = turn.budgets.scan(request.name or "", CHUNK, after), 0
    for key, run_id in holds:
        turn.charge()
        name = key.partition("\x1f")[2]
        found = _find(turn, run_id, name)
        if found and request.tenant in (None, found[0].tenant):
            turn.send(c.WaitOver(run_id, name, found[1].serial))
            released += 1
    return released, holds[-1][0] if len(holds) == CHUNK else None
