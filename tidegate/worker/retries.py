"""Whether and when a step is tried again, by the kind of its error."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tidegate.schemas.declarations.checks import Checker
from tidegate.schemas.durations import Duration, duration_ms, hinted_ms
from tidegate.schemas.errors import InvalidStep, PermanentError, RetryAfter, Unavailable
from tidegate.schemas.stored import Stored

_DEFAULT_CAP_MS = 600_000


@dataclass(frozen=True)
class Retry:
    """The nth wait is `initial * factor ** (n - 1)`, up to `max_interval`.

    Unless given, `max_interval` is 10 minutes, or `initial` if that is longer.
    `max_attempts=None` has no limit. `max_duration` counts from the first attempt, and also ends
    the retries of an outage.
    """

    max_attempts: int | None = 3
    initial: Duration = "1s"
    factor: float = 2.0
    max_interval: Duration | None = None
    max_duration: Duration | None = None

    def __post_init__(self) -> None:
        check = Checker("Retry")
        if self.max_attempts is not None:
            check.count("max_attempts", self.max_attempts)
        check.duration("initial", self.initial, 0)
        if self.max_interval is not None:
            check.duration("max_interval", self.max_interval, 0)
        check.optional_duration("max_duration", self.max_duration)
        if not isinstance(self.factor, int | float) or not self.factor >= 1:
            raise check.error(f"factor must be a number of at least 1, not {self.factor!r}")

    def wait_ms(self, count: int) -> int:
        initial_ms, cap = duration_ms(self.initial), self.max_interval
        try:
            grown = initial_ms * float(self.factor) ** (count - 1)
        except OverflowError:
            grown = math.inf
        cap_ms = max(_DEFAULT_CAP_MS, initial_ms) if cap is None else duration_ms(cap)
        return round(min(grown, cap_ms))


class Attempts(Stored):
    """A step's attempts so far. It is kept with each back-off, so a replay goes on from it."""

    first_ms: int
    failures: int = 0
    outages: int = 0
    earlier_outages: int = 0  # those before the latest failure

    @property
    def count(self) -> int:
        return self.failures + self.outages

    def next_wait_ms(
        self, retry: Retry, error: BaseException, had_effect: bool, now_ms: int
    ) -> int | None:
        """Count a failed attempt. None gives up."""
        cause = steering_cause(error)
        if isinstance(cause, Unavailable) and not had_effect:
            self.outages += 1
            wait_ms = retry.wait_ms(self.outages - self.earlier_outages)
        else:
            self.failures += 1
            self.earlier_outages = self.outages
            wait_ms = retry.wait_ms(self.failures)
            if is_permanent(error) or self.failures >= (retry.max_attempts or math.inf):
                return None
        if (
            isinstance(cause, RetryAfter)
            and (hint_ms := hinted_ms(cause.delay, now_ms)) is not None
        ):
            wait_ms = hint_ms
        elif isinstance(cause, Unavailable):
            wait_ms = max(wait_ms, hinted_ms(cause.retry_after, now_ms) or 0)
        if retry.max_duration is None:
            return wait_ms
        in_time = now_ms + wait_ms - self.first_ms <= duration_ms(retry.max_duration)
        return wait_ms if in_time else None


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, then what it was raised `from`; of a group, its first member."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and not any(cause is each for each in seen):
        seen.append(cause)
        yield cause
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__


def steering_cause(error: BaseException) -> BaseException | None:
    kinds = (PermanentError, InvalidStep, Unavailable, RetryAfter)
    return next((each for each in causes(error) if isinstance(each, kinds)), None)


def hold_ms(error: BaseException, otherwise_ms: int, now_ms: int) -> int:
    """For how long an error asks to close the step's limits. `otherwise_ms` if it names no time."""
    cause = steering_cause(error)
    if not isinstance(cause, Unavailable | RetryAfter) or not getattr(cause, "hold", False):
        return 0
    hint_ms = hinted_ms(cause.delay if isinstance(cause, RetryAfter) else cause.retry_after, now_ms)
    return otherwise_ms if hint_ms is None else hint_ms


def is_permanent(error: BaseException) -> bool:
    return isinstance(steering_cause(error), PermanentError | InvalidStep)
