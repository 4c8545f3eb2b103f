"""Starts the `on_failure` workflow, once, for a failed run or for starts that were given up."""

from tidegate.processors.controls import batch
from tidegate.processors.rows import Run, Waiting
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import ReportFailure, load_ask
from tidegate.schemas.commands import Ending, Resend
from tidegate.schemas.records import ErrorInfo


def report_starts(turn: Turn, rows: list[Waiting], reason: str, error: ErrorInfo) -> None:
    first = rows[0].start
    if first.on_failure is None:
        return
    turn.ask(
        ReportFailure(
            first.ref,
            first.workflow,
            first.on_failure,
            f"failure:{first.ref}:{first.sent_ms}",
            batch.payload(rows) if first.route.batch else first.payload,
            None,
            error,
            reason,
            turn.now_ms,
            first.tenant,
            first.context,
            batched=first.route.batch is not None,
        )
    )


def report_run(turn: Turn, run: Run, payload: bytes, ending: Ending) -> None:
    if run.on_failure is None:
        return
    turn.ask(
        ReportFailure(
            run.id,
            run.workflow,
            run.on_failure,
            f"failure:{run.id}:{run.generation}",
            payload,
            run.id,
            ending.error or ErrorInfo(),
            ending.reason or "failed",
            turn.now_ms,
            run.tenant,
            run.context,
            batched=run.route.batch is not None if run.batched is None else run.batched,
        )
    )


def on_resend(turn: Turn, command: Resend) -> None:
    """Send a report again that a control of the `on_failure` workflow had refused."""
    turn.ask(load_ask(command.ask))
