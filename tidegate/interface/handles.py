"""A start's handle, and the reading of its result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from tidegate.interface.questions import Question
from tidegate.interface.questions import StartName as StartName
from tidegate.interface.watching import RunStatus, WatchQuestion
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.values import ANY
from tidegate.schemas.durations import Duration, duration_ms
from tidegate.schemas.errors import InvalidInput, NotAdmitted, RunCancelled, RunFailed
from tidegate.schemas.notes import split_notes, with_notes
from tidegate.schemas.records import ErrorInfo, Outcome, Reply
from tidegate.schemas.sealing import MissingKey, Sealer
from tidegate.schemas.seals import hidden

R = TypeVar("R")
_SEALED = "$sealed"
_MESSAGES = ("message", "reason", "last_reason")  # the fields whose text may be sealed
_USERS_VALUES = ("payload", "output", "context", "progress")  # whose fields are the user's own


@dataclass(frozen=True)
class BaseHandle:
    name: StartName
    _catalog: Catalog = field(repr=False, compare=False)

    @property
    def workflow(self) -> str:
        return self.name.workflow

    @property
    def start_id(self) -> str:
        return self.name.start_id

    @property
    def tenant(self) -> str | None:
        return self.name.tenant or None


@dataclass(frozen=True)
class Handle(BaseHandle, Generic[R]):
    """Names a start. `wait` is given the seconds to wait, and gives a question's answer."""

    _wait: Callable[[Question, float | None], dict[str, Any]] = field(repr=False, compare=False)

    def result(self, timeout: Duration | None = None) -> R:
        """The run's output, or that of the start which stands for this one.

        Raises `NotAdmitted`, `RunFailed`, `RunCancelled` or `TimeoutError`.
        """
        ending = self._wait(Question(self.name), seconds(timeout))
        output: R = output_of(self._catalog, self.workflow, ending)
        return output

    def watch(self, timeout: Duration | None = None) -> Iterator[RunStatus]:
        """The state and progress now, and then as they change, until the run has ended.

        It follows a start that stands for this one. Raises `TimeoutError` after `timeout` with no
        news. Changes that come faster than they are taken are merged.
        """
        watch, timeout_s = WatchQuestion(self.name), seconds(timeout)
        while not watch.ended:
            found = opened(self._catalog.sealer, self._wait(watch, timeout_s))
            if (status := watch.take(found)) is not None:
                yield status


def seconds(timeout: Duration | None) -> float | None:
    return None if timeout is None else duration_ms(timeout) / 1000


def output_of(catalog: Catalog, workflow: str, ending: dict[str, Any]) -> Any:
    status, run_id, reason = ending["status"], ending["run_id"], ending["reason"] or ""
    if run_id is None:
        raise NotAdmitted(ending["start_id"], status, hidden(catalog.sealer.open_message(reason)))
    if status == "cancelled":
        raise RunCancelled(run_id, reason)
    if status == "failed":
        error, traceback = ending["error"], opened(catalog.sealer, ending.get("traceback"))
        readable = traceback if isinstance(traceback, str) else None  # else it is still sealed
        message = hidden(catalog.sealer.open_message(error["message"]))
        raise RunFailed(run_id, error["type"], message, readable)
    text = catalog.sealer.open(msgspec.json.encode(ending["output"]))
    text = with_notes(text, ending.get("notes"))
    declared = catalog.workflows.get(workflow)
    try:
        return (ANY if declared is None else declared.output).load(text)
    except InvalidInput as problem:
        raise InvalidInput(f"the output of run {run_id} {problem}") from None


def opened(sealer: Sealer, value: Any, messages: bool = True) -> Any:
    """A plain value with all in it decrypted that these keys can decrypt."""
    if not sealer or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [opened(sealer, each, messages) for each in value]
    if value.keys() != {_SEALED}:
        return {
            name: sealer.open_message(each)
            if messages and name in _MESSAGES and isinstance(each, str)
            else opened(sealer, each, messages and name not in _USERS_VALUES)
            for name, each in value.items()
        }
    try:
        return msgspec.json.decode(split_notes(sealer.open(msgspec.json.encode(value)))[0])
    except (MissingKey, InvalidInput):
        return value


def opened_reply(sealer: Sealer, reply: Reply) -> Reply:
    reason = reply.reason and sealer.open_message(reply.reason)
    return msgspec.structs.replace(reply, result=opened(sealer, reply.result), reason=reason)


def opened_outcome(sealer: Sealer, outcome: Outcome) -> Outcome:
    if not sealer:
        return outcome
    error = outcome.error
    error = error and ErrorInfo(error.type, sealer.open_message(error.message))
    output = opened(sealer, outcome.output, messages=False)
    return msgspec.structs.replace(outcome, output=output, error=error)
