"""Rate limit: drops a job if some window of `period` would hold more than `limit` units.

Each key keeps the times of the arrivals that it accepted. Checks come from several partitions, so
they may be out of order, and a check looks at the windows on both sides of its time. The times are
sorted and stored in pages, so that a check reads and writes only a few pages.

Invariants:
- Only accepted arrivals are kept. One that a later rate limit drops is refunded.
- `rates` has one summary for each page of `rate_pages`, in order of time. A page is a row of times
  and, unless every arrival costs 1, a row of their costs.
- A key with a row in `rates` has one `PruneRate` on its way, which deletes the row in the end.
- The times outlive their starts, so a key is stored only as a hash.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from tidegate.processors.limit_overrides import limit_at
from tidegate.processors.rows import RatePage
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import CheckRate, PruneRate, RateChecked, RefundRate
from tidegate.schemas.keys import ControlName, control_of, masked

_PAGE = 256
_COSTS = "*"  # ends the key of a page's row of costs
_LATENESS_MS = 60_000  # how long times are kept beyond their period, for arrivals that lag


class Arrivals:
    """The accepted times of one key."""

    def __init__(self, turn: Turn, address: str) -> None:
        self._turn, self._address = turn, address
        self.pages = turn.rates.get(address) or []

    def _key(self, name: str) -> str:
        return f"{self._address}\x00{name}"

    def _times(self, page: RatePage) -> list[int]:
        return self._turn.rate_pages[self._key(page.name)]

    def _costs(self, page: RatePage) -> list[int]:
        if page.weighted:
            return self._turn.rate_pages[self._key(page.name) + _COSTS]
        return [1] * page.count

    def up_to(self, at_ms: int) -> int:
        """How many units arrived at or before `at_ms`."""
        units = 0
        for page in self.pages:
            if page.last_ms > at_ms:
                count = page.first_ms <= at_ms and bisect_right(self._times(page), at_ms)
                return units + (sum(self._costs(page)[:count]) if page.weighted else count)
            units += page.count
        return units

    def nth(self, index: int) -> int:
        """When the unit with this index arrived."""
        for page in self.pages:
            if index < page.count:
                return self._times(page)[bisect_right(list(accumulate(self._costs(page))), index)]
            index -= page.count
        raise IndexError(index)

    def between(self, after_ms: int, before_ms: int) -> Iterator[int]:
        for page in self.pages:
            if page.last_ms > after_ms and page.first_ms < before_ms:
                yield from (each for each in self._times(page) if after_ms < each < before_ms)

    def add(self, at_ms: int, cost: int) -> None:
        at = max(0, bisect_right(self.pages, at_ms, key=lambda page: page.first_ms) - 1)
        times = self._times(self.pages[at]) if self.pages else []
        costs = self._costs(self.pages[at]) if self.pages else []
        costs.insert(index := bisect_right(times, at_ms), cost)
        times.insert(index, at_ms)
        if len(times) > 2 * _PAGE:
            self._replace(at, (times[:_PAGE], costs[:_PAGE]), (times[_PAGE:], costs[_PAGE:]))
        else:
            self._replace(at, (times, costs))

    def remove(self, at_ms: int, cost: int) -> None:
        for at, page in enumerate(self.pages):
            if page.first_ms <= at_ms <= page.last_ms:
                times, costs = self._times(page), self._costs(page)
                if (at_ms, cost) in (arrivals := list(zip(times, costs, strict=True))):
                    index = arrivals.index((at_ms, cost))
                    del times[index], costs[index]
                    self._replace(at, *([(times, costs)] if times else []))
                    return

    def drop_first_page(self) -> None:
        self._replace(0)

    def _replace(self, at: int, *parts: tuple[list[int], list[int]]) -> None:
        """Replace the page at index `at` with one page for each of `parts`: times and costs."""
        turn, old = self._turn, self.pages[at : at + 1]
        if old and old[0].weighted:
            turn.rate_pages.delete(self._key(old[0].name) + _COSTS)
        if not parts:
            turn.rate_pages.delete(self._key(old[0].name))
        pages = []
        for times, costs in parts:
            name, units = old.pop().name if old else f"{turn.serial():x}", sum(costs)
            turn.rate_pages.put(self._key(name), times)
            if weighted := units > len(times):
                turn.rate_pages.put(self._key(name) + _COSTS, costs)
            pages.append(RatePage(name, times[0], times[-1], units, turn.now_ms, weighted))
        self.pages[at : at + 1] = pages
        turn.rates.put(self._address, self.pages)


def on_check(turn: Turn, check: CheckRate) -> None:
    if (rule := turn.plan.limit(control_of(check.to))) is None:
        turn.send(RateChecked(check.ticket, None))
        return
    address = masked(check.to)
    if (room := int(limit_at(turn, address, rule.limit)) - check.cost) < 0:
        turn.send(RateChecked(check.ticket, None, oversize=True))
        return
    arrivals = Arrivals(turn, address)
    retry_after_ms = _retry_after_ms(arrivals, check.at_ms, room, rule.period_ms)
    if retry_after_ms is None:
        if turn.rates.get(address) is None:
            due_ms = turn.now_ms + rule.period_ms + _LATENESS_MS
            turn.set_deadline(PruneRate(address, due_ms), due_ms)
        arrivals.add(check.at_ms, check.cost)
    turn.send(RateChecked(check.ticket, retry_after_ms))


def _retry_after_ms(arrivals: Arrivals, at_ms: int, room: int, period_ms: int) -> int | None:
    """For how long after `at_ms` a window holds over `room` units. None if none does."""
    if arrivals.up_to(at_ms + period_ms - 1) - arrivals.up_to(at_ms - period_ms) <= room:
        return None
    for end_ms in (at_ms, *arrivals.between(at_ms, at_ms + period_ms)):
        units = arrivals.up_to(end_ms)
        if units - arrivals.up_to(end_ms - period_ms) > room:
            return arrivals.nth(units - room - 1) + period_ms - at_ms
    return None


def on_refund(turn: Turn, refund: RefundRate) -> None:
    Arrivals(turn, masked(refund.to)).remove(refund.at_ms, refund.cost)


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
