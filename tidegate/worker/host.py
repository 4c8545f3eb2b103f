"""What one run needs of the worker that it is on."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tidegate.schemas.commands import Command
from tidegate.schemas.declarations.catalog import Catalog

# Enough passes of the event loop for a result to get through `gather`, `wait` or a task group.
_PASSES = 8


@dataclass
class Host:
    catalog: Catalog
    worker_id: str
    send: Callable[[Command], None]
    alive: Callable[[], bool]
    now_ms: Callable[[], int]
    threads: ThreadPoolExecutor
    resources: object = None
    draining: bool = False


def once_settled(then: Callable[[], None], passes: int = _PASSES) -> None:
    """Call back when the tasks that have just been woken have come to their next wait."""
    if passes:
        asyncio.get_running_loop().call_soon(once_settled, then, passes - 1)
    else:
        then()
