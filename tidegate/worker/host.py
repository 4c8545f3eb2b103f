"""What one run needs of the worker that it is on."""

import asyncio
import contextvars
import decimal
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tidegate.schemas.commands import Command
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.worker.threads import StepThreads


@dataclass
class Host:
    catalog: Catalog
    worker_id: str
    send: Callable[[Command], None]
    alive: Callable[[], bool]
    now_ms: Callable[[], int]
    threads: StepThreads
    resources: object = None
    draining: bool = False
    lingering: set["asyncio.Future[Any]"] = field(default_factory=set)  # threads that hold permits

    def __post_init__(self) -> None:
        self._context = contextvars.copy_context()
        self._has_decimals = any(isinstance(it, decimal.Context) for it in self._context.values())
        self._due: list[Callable[[], None]] = []

    @property
    def handing_back(self) -> bool:
        """Whether it begins no further step, and gives each run back when its steps have ended."""
        return self.draining or self.threads.exhausted

    def new_context(self) -> contextvars.Context:
        """For a body, which sees what was set at start-up and nothing of another run."""
        context = self._context.copy()
        if self._has_decimals:  # or a change of precision would reach every run
            context.run(lambda: decimal.setcontext(decimal.getcontext().copy()))
        return context

    def soon(self, callback: Callable[[], None]) -> None:
        """Like `call_soon`, but one callback of the loop serves all runs that have news."""
        if not self._due:
            asyncio.get_running_loop().call_soon(self._call_due, context=self._context)
        self._due.append(callback)

    def _call_due(self) -> None:
        due, self._due = self._due, []
        for callback in due:
            try:
                callback()
            except Exception as error:
                problem = {"message": f"Exception in callback {callback}", "exception": error}
                asyncio.get_running_loop().call_exception_handler(problem)
