"""Every error that Tidegate raises, and those that bodies raise to steer a retry."""

from datetime import datetime, timedelta
from typing import Any

# A duration, a time, or a Retry-After header as it came, which may be missing.
RetryHint = timedelta | datetime | int | float | str | None


class TidegateError(Exception):
    """Names the thing, the cause and the way out; shown to people without a traceback."""


class ConfigError(TidegateError):
    """A setting, a file or the cluster is not as Tidegate needs it."""


class BrokerUnavailable(TidegateError):
    """Kafka cannot be reached, or refuses this client."""


class RegistryUnavailable(TidegateError):
    """The Schema Registry gives no answer now. The record is not at fault: try it again later."""


class FormatError(TidegateError):
    """Stored bytes are damaged, or were written by a newer Tidegate."""


class DeclarationError(TidegateError, ValueError):
    """A workflow, event or control is declared wrongly."""


class InvalidInput(TidegateError, ValueError):
    """A start, event or request cannot be used. `fields` holds what could be read of it."""

    def __init__(self, reason: str, fields: dict[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.fields = fields or {}


class NotAdmitted(TidegateError):
    """A start never became a run. `status` is that of its receipt."""

    def __init__(self, start_id: str, status: str, reason: str = "") -> None:
        super().__init__(start_id, status, reason)
        self.start_id, self.status, self.reason = start_id, status, reason

    def __str__(self) -> str:
        return f"start {self.start_id!r} was {self.status}: {self.reason}"


class _WithTraceback(TidegateError):
    """Stands for an error that was raised elsewhere, whose traceback is shown below this one's."""

    traceback: str | None = None

    def _show(self, traceback: str | None) -> None:
        if traceback:
            self.traceback = traceback
            self.add_note(f"\nIt was raised here:\n{traceback.rstrip()}")


class RunFailed(_WithTraceback):
    """A run ended with an error."""

    def __init__(
        self, run_id: str, error_type: str, error_message: str, traceback: str | None = None
    ) -> None:
        super().__init__(run_id, error_type, error_message)
        self.run_id, self.error_type, self.error_message = run_id, error_type, error_message
        self._show(traceback)

    def __str__(self) -> str:
        return f"run {self.run_id} failed with {self.error_type}: {self.error_message}"


class RunCancelled(TidegateError):
    """A run was stopped before it had a result."""

    def __init__(self, run_id: str, reason: str) -> None:
        super().__init__(run_id, reason)
        self.run_id, self.reason = run_id, reason

    def __str__(self) -> str:
        return f"run {self.run_id} was cancelled: {self.reason}"


class PermanentError(Exception):
    """Raise in a step when no retry can help."""


class Unavailable(Exception):
    """Raise in a step when something it needs is down. Uses up no attempt.

    The next one waits for the back-off, or for `retry_after` if that is longer. With `hold`,
    nobody gets a permit at the step's limits until `retry_after`.
    """

    def __init__(
        self, message: str = "", *, retry_after: RetryHint = None, hold: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after, self.hold = retry_after, hold


class RetryAfter(Exception):
    """Raise in a step to use up an attempt and choose the wait before the next.

    With `hold`, nobody gets a permit at the step's limits meanwhile.
    """

    def __init__(self, delay: RetryHint, message: str = "", *, hold: bool = False) -> None:
        super().__init__(message or f"retry after {delay}")
        self.delay, self.hold = delay, hold


class StepExhausted(_WithTraceback):
    """A step gave up. It looks the same on replay, so it holds the last error as text."""

    def __init__(
        self,
        step: str,
        attempts: int,
        error_type: str,
        error_message: str,
        traceback: str | None = None,
    ) -> None:
        super().__init__(step, attempts, error_type, error_message)
        self.step, self.attempts = step, attempts
        self.error_type, self.error_message = error_type, error_message
        self._show(traceback)

    def __str__(self) -> str:
        tries = "1 attempt" if self.attempts == 1 else f"{self.attempts} attempts"
        return f"step {self.step!r} gave up after {tries}: {self.error_type}: {self.error_message}"


class _PermanentlyExhausted(StepExhausted, PermanentError):
    """So that a body can catch either."""


def exhausted(
    step: str, attempts: int, kind: str, message: str, permanent: bool, traceback: str | None = None
) -> StepExhausted:
    make = _PermanentlyExhausted if permanent else StepExhausted
    return make(step, attempts, kind, message, traceback)


def type_name(error: BaseException) -> str:
    return "StepExhausted" if type(error) is _PermanentlyExhausted else type(error).__name__


class WaitTimeout(TidegateError, TimeoutError):
    """A wait for a signal, update, event or budget ran out of time."""


class EventExpired(TidegateError):
    """A wait cannot be answered, because an event that it asks for is past its `keep`."""


class ReplayDiverged(TidegateError):
    """The code does not make the calls that a run has recorded. It parks the run."""


class WouldDeadlock(TidegateError):
    """A run awaits a child that needs a slot which the run, or an ancestor, holds."""


class InvalidStep(TidegateError):
    """A call on the context cannot be journalled, such as one with a repeated name."""


class SerializationError(InvalidStep):
    """A value cannot be written as JSON, or read back as its annotated type."""


class SizeLimitExceeded(InvalidStep):
    """A result, or the journal, is over its limit."""


class IncompatibleVersion(TidegateError):
    """A run is pinned to a version that the worker's code does not accept."""
