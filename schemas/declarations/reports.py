"""What Tidegate hands to the user's failure handlers and hooks."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import BaseModel


class FailureReport(BaseModel):
    """The payload of an `on_failure` workflow. `run_id` is None if the start never ran."""

    workflow: str
    payload: Any
    run_id: str | None = None
    error_type: str
    error_message: str
    reason: str
    failed_at: datetime


@dataclass(frozen=True)
class Stall:
    """A run that has got nowhere since `since`. Its `state` is as `describe` gives it.

    `reason` is `no_worker`, `no_progress` on its worker, `parked`, or a long wait for the `signal`,
    `update` or `event` that has this `name`.
    """

    workflow: str
    run_id: str
    state: str
    since: datetime
    reason: str = "no_progress"
    name: str | None = None
    tenant: str | None = None
    start_id: str = ""


@dataclass(frozen=True)
class StepInfo:
    """One attempt of a step."""

    workflow: str
    run_id: str
    name: str
    step_id: str
    attempt: int
    resources: Any = field(default=None, compare=False, repr=False)  # from the app's `lifespan`


# `async def hook(step, proceed): return await proceed()`
StepHook = Callable[[StepInfo, Callable[[], Awaitable[Any]]], Awaitable[Any]]
