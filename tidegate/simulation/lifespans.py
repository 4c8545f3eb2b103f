"""The lifespans that a simulation has open: one for each app whose code it runs."""

from contextvars import copy_context

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import ConfigError
from tidegate.simulation.loop import VirtualLoop
from tidegate.simulation.real_waits import in_background
from tidegate.simulation.waiting import ClockWait, Waiting
from tidegate.worker.lifespan import Lifespan

_MOST_MS = 3_600_000  # of virtual time to enter or leave, since a background task may tick for ever


class Lifespans:
    def __init__(self) -> None:
        self._open: list[tuple[Catalog, Lifespan]] = []

    @property
    def changing(self) -> bool:
        """Whether one is being entered or left."""
        return any(
            (it.leaving or not it.entered.done()) and not it.task.done() for _, it in self._open
        )

    def enter(self, catalog: Catalog, loop: VirtualLoop) -> Waiting[None]:
        """Enter the app's lifespan unless it is open, once any that are being left have been."""
        if self._find(catalog) is None and self.changing:
            yield ClockWait(loop.now_ms() + _MOST_MS, lambda: not self.changing)
        if (found := self._find(catalog)) is None:
            context = copy_context()
            context.run(in_background.set, True)
            found = context.run(Lifespan, catalog, loop)
            self._open.append((catalog, found))
        lifespan = found
        if not lifespan.entered.done():
            yield ClockWait(loop.now_ms() + _MOST_MS, lifespan.entered.done)
        if not lifespan.entered.done():
            lifespan.leave()
            raise _stuck(catalog, "did not yield")

    def resources(self, catalog: Catalog) -> object:
        return None if (found := self._find(catalog)) is None else found.entered.result()

    def leave_all_but(self, used: list[Catalog]) -> None:
        for catalog, lifespan in self._open:
            if not any(each is catalog for each in used):
                lifespan.leave()

    def leave_all(self, now_ms: int) -> Waiting[None]:
        for _, lifespan in self._open:
            lifespan.leave()
        yield ClockWait(now_ms + _MOST_MS, lambda: not self.changing)
        for catalog, lifespan in self._open:
            if not lifespan.task.done():
                lifespan.failure = _stuck(catalog, "did not end")

    def raise_failure(self) -> None:
        """Forget the lifespans that have ended, and raise, once, what one failed with."""
        for each in [it for it in self._open if it[1].task.done() or it[1].failure]:
            self._open = [it for it in self._open if it is not each]
            if (failure := each[1].failure) is not None:
                raise failure

    def _find(self, catalog: Catalog) -> Lifespan | None:
        return next((it for own, it in self._open if own is catalog and not it.leaving), None)


def _stuck(catalog: Catalog, what: str) -> ConfigError:
    return ConfigError(
        f"the lifespan of app {catalog.name!r} {what}; it waits for something that does not "
        "come, such as a background task that nobody cancels"
    )
