"""What one run needs of the worker that it is on."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from tidegate.schemas.commands import Command
from tidegate.schemas.declarations.catalog import Catalog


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
    # Each body begins with a copy, so it sees what was set at start-up and nothing of another run.
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    lingering: set["asyncio.Future[Any]"] = field(default_factory=set)  # threads that hold permits
