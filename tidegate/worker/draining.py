"""A stopping worker's wait for its steps in flight: what it logs, and what ends it early."""

import asyncio
import logging
import math
import threading

from tidegate.worker.executor import Executor

_LOOK_S = 0.2
_REPEAT_S = 30
_MOST_NAMED = 5

log = logging.getLogger("tidegate.worker")


async def drain(executor: Executor, timeout_s: float | None, hurry: threading.Event) -> None:
    """Until the executor has handed its runs back, `timeout_s` has passed or `hurry` is set."""
    now = asyncio.get_running_loop().time
    say_at, deadline = now(), now() + (math.inf if timeout_s is None else timeout_s)
    limit = "is not set" if timeout_s is None else f"is {timeout_s:g} s"
    draining = asyncio.create_task(executor.drain())
    try:
        while not hurry.is_set() and (left_s := deadline - now()) > 0:
            await asyncio.wait([draining], timeout=min(_LOOK_S, left_s))
            if draining.done():
                return draining.result()
            if now() >= say_at and (steps := executor.steps_in_flight):
                say_at = now() + _REPEAT_S
                log.info(
                    "stopping, and waiting for %s; a second SIGTERM ends the wait, and so does "
                    "--drain-timeout, which %s",
                    *(_listed(steps), limit),
                )
        if steps := executor.steps_in_flight:
            log.warning("stopping without %s; other workers go on with the runs", _listed(steps))
    finally:
        draining.cancel()


def _listed(steps: list[str]) -> str:
    more = len(steps) - _MOST_NAMED
    return ", ".join(steps[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
