"""What the command line and the console share when they cancel or restart all that match.

The work is listed first, and each item then gets a request of its own. So nothing is touched that
was not listed, and no later generation of a run that was. Nor is a batch of which only some items
match, since its run stands for the others too.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from tidegate.schemas.records import Reply

T = TypeVar("T")
Json = dict[str, Any]

AT_ONCE = 500
# The states of the runs that each op acts on. The first stands for them all.
STATES = {"cancel": ("live", "ready", "running", "sleeping", "parked"), "restart": ("failed",)}


def target_of(item: Json) -> Json:
    """How a request names an item of a list. It also needs the item's tenant.

    A batch that matches `partly` is named by a start, which nodes refuse to cancel while the batch
    has others.
    """
    start = {"workflow": item["workflow"], "start_id": item["start_id"]}
    if "run_id" not in item:
        return start
    run = start if item.get("partly") else {"run_id": item["run_id"]}
    return run | {"generation": item["generation"]}


def refusal_of(op: str, start_id: str | None) -> Reply | None:
    """The answer for a target that must not be sent: nodes restart a whole batch by any start."""
    if op != "restart" or start_id is None:
        return None
    reason = (
        f"{start_id!r} is an item of a batch of which only some items match; "
        "restart it by itself to run them all again"
    )
    return Reply(request_id="", status="rejected", reason=reason, at=time.time_ns() // 1_000_000)


async def send_all(work: Sequence[T], send: Callable[[T], Awaitable[Reply]]) -> list[Reply]:
    replies: list[Reply] = []
    for first in range(0, len(work), AT_ONCE):
        replies += await asyncio.gather(*map(send, work[first : first + AT_ONCE]))
    return replies
