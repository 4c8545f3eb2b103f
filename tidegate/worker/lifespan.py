"""Enters an app's lifespan, and leaves it when told to."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import ConfigError


class Lifespan:
    """One task enters and leaves, as task groups and cancel scopes inside a lifespan require.

    `entered` gets what the lifespan yields. `task` never raises: if it ends for any reason but a
    clean `leave`, `failure` says why. That can be at any time, since a task group ends the
    lifespan when one of its tasks fails.
    """

    def __init__(self, catalog: Catalog, loop: asyncio.AbstractEventLoop) -> None:
        self._catalog = catalog
        self.entered: asyncio.Future[object] = loop.create_future()
        self.failure: ConfigError | None = None
        self.leaving = False
        self._told_to_leave: asyncio.Future[None] = loop.create_future()
        self.task = loop.create_task(self._hold(), name="tidegate-lifespan")

    def leave(self) -> None:
        """A lifespan that has not yielded yet is cancelled."""
        if self.leaving:
            return
        self.leaving = True
        if not self.entered.done():
            self.task.cancel()
        elif not self._told_to_leave.done():
            self._told_to_leave.set_result(None)

    async def _hold(self) -> None:
        make = self._catalog.lifespan or nullcontext
        try:
            manager = make()
            if not isinstance(manager, AbstractAsyncContextManager):
                self._fail(
                    f"gave a {type(manager).__name__}, not an async context manager; write an "
                    "`async def` that yields, under @contextlib.asynccontextmanager"
                )
                return
            async with manager as resources:
                self.entered.set_result(resources)
                await self._told_to_leave
        except asyncio.CancelledError:
            pass
        except (Exception, SystemExit) as error:
            stage = "while it was left" if self.leaving else "while it was in use"
            stage = stage if self.entered.done() else "before it yielded"
            self._fail(f"failed {stage}: {_named(error)}", error)
            return
        if not self.leaving:
            self._fail("was cancelled, though its runs may still need it")

    def _fail(self, problem: str, cause: BaseException | None = None) -> None:
        self.failure = ConfigError(f"the lifespan of app {self._catalog.name!r} {problem}")
        self.failure.__cause__ = cause


def _named(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"
