"""A histogram that takes a whole transaction's values at once."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence


class Histogram:
    """Takes milliseconds and shows seconds. One sort costs far less than a search per value."""

    def __init__(self, bounds_ms: Sequence[int]) -> None:
        self._bounds_ms = bounds_ms
        self._within = [0] * len(bounds_ms)
        self._count = 0
        self._sum_ms = 0.0

    def add(self, values_ms: Iterable[float]) -> None:
        if ordered := sorted(values_ms):
            for index, bound_ms in enumerate(self._bounds_ms):
                self._within[index] += bisect_right(ordered, bound_ms)
            self._count += len(ordered)
            self._sum_ms += sum(ordered)

    def sample(self) -> tuple[list[tuple[str, float]], float]:
        """The cumulative buckets and the sum, as Prometheus wants them."""
        bounds = [str(bound_ms / 1000) for bound_ms in self._bounds_ms]
        buckets = [*zip(bounds, self._within, strict=True), ("+Inf", self._count)]
        return [(bound, float(count)) for bound, count in buckets], self._sum_ms / 1000
