"""What the command line and the console share when they cancel or restart all that match.

The work is listed first, and each item then gets a request of its own. So nothing is touched that
was not listed, and no later generation of a run that was.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from tidegate.schemas.records import Reply

T = TypeVar("T")
Json = dict[str, Any]

AT_ONCE = 500
# The states of the runs that each op acts on. The first stands for them all.
STATES = {"cancel": ("live", "ready", "running", "sleeping", "parked"), "restart": ("failed",)}


def target_of(item: Json) -> Json:
    """How a request names an item of a list. It also needs the item's tenant."""
    if "run_id" in item:
        return {"run_id": item["run_id"], "generation": item["generation"]}
    return {"workflow": item["workflow"], "start_id": item["start_id"]}


async def send_all(work: Sequence[T], send: Callable[[T], Awaitable[Reply]]) -> list[Reply]:
    replies: list[Reply] = []
    for first in range(0, len(work), AT_ONCE):
        replies += await asyncio.gather(*map(send, work[first : first + AT_ONCE]))
    return replies
