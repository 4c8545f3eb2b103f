"""`ctx.log`, and the run and step on every line that is logged in a body or a step."""

import logging
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from tidegate.worker.attempts import current_attempt
from tidegate.worker.calls import BodyCalls

current_body: ContextVar[BodyCalls | None] = ContextVar("tidegate_body", default=None)
run_log = logging.getLogger("tidegate.run")


def _is_news(_record: logging.LogRecord) -> bool:
    calls = current_body.get()
    if calls is None or current_attempt.get() is not None:
        return True
    return not (calls.replaying or calls.leaving)


@cache
def install() -> None:
    """A record factory would not do: `extra=` raises for a name that a record has already."""
    make_record = logging.Logger.makeRecord

    @wraps(make_record)
    def with_run(*args: Any, **named: Any) -> logging.LogRecord:
        record = make_record(*args, **named)
        if (calls := current_body.get()) is not None:
            task, attempt, fields = calls.home.task, current_attempt.get(), vars(record)
            fields.setdefault("workflow", task.workflow)
            fields.setdefault("run_id", task.run_id)
            fields.setdefault("step", attempt and attempt.name)
        return record

    logging.Logger.makeRecord = with_run  # type: ignore[method-assign]
    run_log.addFilter(_is_news)
