"""Rate limit: drops a job if some window of `period` would hold more than `limit` arrivals.

Each key keeps the times of the arrivals that it accepted. Checks come from several partitions, so
they may be out of order, and a check looks at the windows on both sides of its time. The times are
sorted and stored in pages, so that a check reads and writes only a few pages.

Invariants:
- Only accepted arrivals are kept. One that a later rate limit drops is refunded.
- `rates` has one summary for each row of `rate_pages`, in order of time.
- A key with a row in `rates` has one `PruneRate` on its way, which deletes the row in the end.
- The times outlive their starts, so a key is stored only as a hash.
"""

from bisect import bisect_right, insort
from collections.abc import Iterator

from tidegate.processors.rows import RatePage
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import CheckRate, PruneRate, RateChecked, RefundRate
from tidegate.schemas.keys import ControlName, control_of, masked

_PAGE = 256
_LATENESS_MS = 60_000  # how long times are kept beyond their period, for arrivals that lag


class Arrivals:
    """The accepted times of one key."""

    def __init__(self, turn: Turn, address: str) -> None:
        self._turn, self._address = turn, address
        self.pages = turn.rates.get(address) or []

    def _times(self, page: RatePage) -> list[int]:
        return self._turn.rate_pages[f"{self._address}\x00{page.name}"]

    def up_to(self, at_ms: int) -> int:
        """How many arrivals were at or before `at_ms`."""
        count = 0
        for page in self.pages:
            if page.last_ms > at_ms:
                return count + (page.first_ms <= at_ms and bisect_right(self._times(page), at_ms))
            count += page.count
        return count

    def nth(self, index: int) -> int:
        for page in self.pages:
            if index < page.count:
                return self._times(page)[index]
            index -= page.count
        raise IndexError(index)

    def between(self, after_ms: int, before_ms: int) -> Iterator[int]:
        for page in self.pages:
            if page.last_ms > after_ms and page.first_ms < before_ms:
                yield from (each for each in self._times(page) if after_ms < each < before_ms)

    def add(self, at_ms: int) -> None:
        at = max(0, bisect_right(self.pages, at_ms, key=lambda page: page.first_ms) - 1)
        times = self._times(self.pages[at]) if self.pages else []
        insort(times, at_ms)
        self._replace(at, [times[:_PAGE], times[_PAGE:]] if len(times) > 2 * _PAGE else [times])

    def remove(self, at_ms: int) -> None:
        for at, page in enumerate(self.pages):
            if page.first_ms <= at_ms <= page.last_ms and at_ms in (times := self._times(page)):
                times.remove(at_ms)
                self._replace(at, [times] if times else [])
                return

    def drop_first_page(self) -> None:
        self._replace(0, [])

    def _replace(self, at: int, parts: list[list[int]]) -> None:
        """Replace the page at index `at` with one page for each of `parts`."""
        turn = self._turn
        names = [page.name for page in self.pages[at : at + 1]]
        if not parts:
            turn.rate_pages.delete(f"{self._address}\x00{names[0]}")
        pages = []
        for times in parts:
            name = names.pop() if names else f"{turn.serial():x}"
            turn.rate_pages.put(f"{self._address}\x00{name}", times)
            pages.append(RatePage(name, times[0], times[-1], len(times), turn.now_ms))
        self.pages[at : at + 1] = pages
        turn.rates.put(self._address, self.pages)


def on_check(turn: Turn, check: CheckRate) -> None:
    rule = turn.plan.limit(control_of(check.to))
    retry_after_ms = None
    if rule is not None:
        address = masked(check.to)
        arrivals = Arrivals(turn, address)
        retry_after_ms = _retry_after_ms(arrivals, check.at_ms, rule.limit, rule.period_ms)
        if retry_after_ms is None:
            if turn.rates.get(address) is None:
                due_ms = turn.now_ms + rule.period_ms + _LATENESS_MS
                turn.set_deadline(PruneRate(address, due_ms), due_ms)
            arrivals.add(check.at_ms)
    turn.send(RateChecked(check.ticket, retry_after_ms))


def _retry_after_ms(arrivals: Arrivals, at_ms: int, limit: int, period_ms: int) -> int | None:
    """How long after `at_ms` a full window has room again. None if none is full."""
    if arrivals.up_to(at_ms + period_ms - 1) - arrivals.up_to(at_ms - period_ms) < limit:
        return None
    for end_ms in (at_ms, *arrivals.between(at_ms, at_ms + period_ms)):
        count = arrivals.up_to(end_ms)
        if count - arrivals.up_to(end_ms - period_ms) >= limit:
            return arrivals.nth(count - limit) + period_ms - at_ms
    return None


def on_refund(turn: Turn, refund: RefundRate) -> None:
    Arrivals(turn, masked(refund.to)).remove(refund.at_ms)


def on_prune(turn: Turn, command: PruneRate) -> None:
    """Drop the pages that no check can still need.

    It runs as a deadline, so after an outage the unread starts are checked before their pages go.
    """
    rule = turn.plan.limit(control_of(command.to))
    keep_ms = _LATENESS_MS + rule.period_ms + _held_ms(turn, command.to) if rule else 0
    arrivals = Arrivals(turn, command.to)
    while arrivals.pages and arrivals.pages[0].touched_ms + keep_ms <= command.due_ms:
        arrivals.drop_first_page()
    if arrivals.pages:
        due_ms = max(arrivals.pages[0].touched_ms + keep_ms, turn.now_ms + 1)
        turn.set_deadline(PruneRate(command.to, due_ms), due_ms)
    else:
        turn.rates.delete(command.to)


def _held_ms(turn: Turn, address: str) -> int:
    """The longest that a debounce and a batch can keep a start from reaching this limit."""
    control = ControlName.parse(control_of(address))
    return max(
        (
            (rules.debounce.period_ms if rules.debounce else 0)
            + (rules.batch.timeout_ms if rules.batch else 0)
            for name, rules in turn.plan.workflows.items()
            if (rules.debounce or rules.batch) and control.is_limit_of(name)
        ),
        default=0,
    )
