"""What each op does to a waiting start, to a start that never ran, and to a run.

`targets` has found the target, and calls `on_start`, `on_fate` or `on_run`. Each of them answers
the request, declines it, or passes it to whatever answers later. An op that acts on a live run is a
row of `_ON_LIVE_RUN`.
"""

from collections.abc import Callable

from msgspec.structs import replace

from tidegate.processors.requests import describe, inbox, watches
from tidegate.processors.requests.replies import answer, decline
from tidegate.processors.rows import Fate, Run, Waiting
from tidegate.processors.runs import endings, lifecycle, repairs, slots, waits
from tidegate.processors.runs.states import state_of
from tidegate.processors.starts import jobs, stopping
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import CheckMessage
from tidegate.schemas.commands import Ending, Request
from tidegate.schemas.limits import INBOX_MESSAGES
from tidegate.schemas.records import ErrorInfo, OutcomeStatus
from tidegate.schemas.tasks import Stopping

_MOST_WAITERS = 100
STOPS = ("cancel", "terminate")
_STATUSES: dict[str | None, OutcomeStatus] = {"succeeded": "succeeded", "cancelled": "cancelled"}


def on_start(turn: Turn, row: Waiting, request: Request) -> None:
    start = row.start
    if request.op in STOPS:
        stopping.withdraw(turn, row, "cancelled", request.reason or request.op)
        record(turn, request, start.id, start.workflow)
    elif request.op == "describe":
        describe.waiting(turn, row, request)
    elif request.op == "watch" and watches.tell(turn, request, describe.start_summary(turn, row)):
        pass
    elif request.op in ("result", "watch"):
        row.waiters = _with_waiter(turn, row.waiters, request)
        turn.starts.put(start.ref, row)
    elif request.op in ("signal", "update"):
        row.inbox = row.inbox or {}
        _keep_message(turn, start.ref, start.workflow, row.inbox, request)
        turn.starts.put(start.ref, row)
    else:
        decline(turn, request, "rejected", f"start {start.id!r} is still waiting, and has no run")


def on_fate(turn: Turn, fate: Fate, request: Request) -> None:
    assert fate.status != "expected" and fate.status != "elsewhere"
    if request.op == "describe":
        describe.never_ran(turn, fate, request)
    elif request.op not in ("result", "watch"):
        decline(turn, request, "already_terminal", f"start {fate.start_id!r} was {fate.status}")
    elif fate.ref is not None:
        turn.send(replace(request, to=fate.ref, via="start", subject=fate.instead or ""))
    elif request.op == "watch":
        watches.tell(turn, request, describe.settled(fate), ended=True)
    else:
        ending = Ending(fate.start_id, fate.status, fate.reason)
        answer(turn, request.caller, "confirmed", endings.result_of(ending))


def cancel_item(turn: Turn, request: Request) -> None:
    terminate = request.op == "terminate"
    stopping.cancel_item(turn, request.to, request.reason or request.op, terminate=terminate)


def on_run(turn: Turn, run: Run, request: Request) -> None:
    restarting = turn.jobs.find(run.id) if run.state == "ended" else None
    if request.op == "describe":
        describe.run(turn, run, restarting, request)
    elif request.generation not in (None, run.generation):
        reason = f"generation {request.generation} of run {run.id} has ended"
        decline(turn, request, "already_terminal", reason)
    elif request.op == "restart":
        repairs.restart(turn, run, request)
    elif request.op == "result":
        _result(turn, run, request, over=run.state == "ended" and restarting is None)
    elif request.op == "watch":
        summary = describe.run_summary(run) | ({"state": "waiting"} if restarting else {})
        watches.on_run(turn, run, request, summary, ended=run.state == "ended" and not restarting)
    elif restarting is not None and request.op in STOPS:
        jobs.refuse(turn, restarting, "cancelled", request.reason or request.op)
        record(turn, request, run.id, run.workflow, run)
    elif run.state == "ended":
        status = run.ending.status if run.ending else ""
        decline(turn, request, "already_terminal", f"run {run.id} has ended: {status}")
    else:
        _ON_LIVE_RUN[request.op](turn, run, request)


def record(
    turn: Turn, request: Request, subject: str, workflow: str, run: Run | None = None
) -> None:
    """Put a stop on the ledger, and confirm it with what it found: a start may be a run by now."""
    turn.note(subject, f"{request.op}_requested", workflow, by=request.by, reason=request.reason)
    state = "cancelled" if run is None else state_of(run) if run.state == "ended" else "stopping"
    answer(turn, request.caller, "confirmed", {"run_id": run and run.id, "state": state})


def _stop(turn: Turn, run: Run, request: Request) -> None:
    if request.op == "cancel" and run.state == "parked" and run.stopping is not None:
        reason = f"run {run.id} was parked while it was being undone; resume or terminate it"
        decline(turn, request, "rejected", reason)
        return
    act = lifecycle.stop if request.op == "cancel" else lifecycle.terminate
    act(turn, run, Stopping("cancelled", request.reason or request.op))
    record(turn, request, run.id, run.workflow, run)


def _result(turn: Turn, run: Run, request: Request, *, over: bool) -> None:
    if over and run.ending is not None:
        answer(turn, request.caller, "confirmed", endings.result_of(run.ending))
    else:
        run.waiters = _with_waiter(turn, run.waiters, request)
        (turn.ended if run.state == "ended" else turn.runs).save(run.id, run)


def _with_waiter(turn: Turn, waiters: list[Request] | None, request: Request) -> list[Request]:
    """Add a request to those that wait. Over the limit, the oldest is rejected."""
    waiters = [*(waiters or ()), request]
    if len(waiters) > _MOST_WAITERS:
        decline(turn, waiters.pop(0), "rejected", "too many wait for this result; ask again")
    return waiters


def _is_external(turn: Turn, run: Run, request: Request) -> bool:
    """Whether the run is external. If not, the request is declined."""
    if run.state != "external":
        reason = f"run {run.id} is run by Tidegate's workers; {request.op} is for external runs"
        decline(turn, request, "rejected", reason)
    return run.state == "external"


def _finish(turn: Turn, run: Run, request: Request) -> None:
    if _is_external(turn, run, request):
        status = _STATUSES.get(request.status, "failed")
        error = request.error or (ErrorInfo() if status == "failed" else None)
        if status == "cancelled" and run.stopping is None:
            run.stopping = Stopping(status, request.reason or "its executor stopped")
        if request.cost is not None:
            slots.settle_run(turn, run, {"": request.cost})
        lifecycle.finish(turn, run, status, request.value, error)
        answer(turn, request.caller, "confirmed")


def _heartbeat(turn: Turn, run: Run, request: Request) -> None:
    if not _is_external(turn, run, request):
        return
    if run.worker not in (None, request.name):
        decline(turn, request, "rejected", f"run {run.id} is owned by executor {run.worker!r}")
        return
    run.worker, run.progress_ms = request.name, turn.now_ms
    if timeout_ms := turn.plan.workflows[run.workflow].heartbeat_timeout_ms:
        lifecycle.set_deadline(turn, run, "heartbeat", timeout_ms)
    turn.runs.save(run.id, run)
    result = {"stop": run.stopping is not None, "reason": run.stopping and run.stopping.reason}
    answer(turn, request.caller, "confirmed", result)


def _message(turn: Turn, run: Run, request: Request) -> None:
    run.inbox = run.inbox or {}
    run.checking += not request.checked
    _keep_message(turn, run.id, run.workflow, run.inbox, request)
    turn.runs.save(run.id, run)
    waits.deliver(turn, run)


def _keep_message(
    turn: Turn, owner: str, workflow: str, counts: dict[str, int], request: Request
) -> None:
    """Put a signal or update into an inbox, once intake has validated it.

    That cannot be done on arrival: only the home knows the workflow, and only intake its types.
    """
    if not request.checked:
        turn.ask(CheckMessage(owner, workflow, replace(request, workflow=workflow)))
    elif sum(counts.values()) >= INBOX_MESSAGES:
        reason = f"{request.subject!r} has {INBOX_MESSAGES:,} unread messages, which is the limit"
        decline(turn, request, "rejected", reason)
    else:
        inbox.add(turn, owner, counts, request)
        if request.op == "signal":
            answer(turn, request.caller, "confirmed")


_ON_LIVE_RUN: dict[str, Callable[[Turn, Run, Request], None]] = {
    "cancel": _stop,
    "terminate": _stop,
    "finish": _finish,
    "heartbeat": _heartbeat,
    "signal": _message,
    "update": _message,
    "resume": repairs.resume,
}
