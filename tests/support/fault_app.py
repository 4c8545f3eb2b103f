"""The app of the tests that kill things. TIDEGATE_TEST_APP names it in their processes."""

import asyncio
import os
from pathlib import Path

from pydantic import BaseModel

from tidegate import App, Batch, CancelOn, Concurrency, Debounce, Throttle

TIMER_S = 6  # so that a test on a busy machine can stop a node before its timers are due


class Job(BaseModel):
    key: str = "k"
    n: int = 0
    seconds: float = 0
    marks: str = ""  # a file that steps append their names to
    text: str = ""


def make_app(name):
    app = App(name)
    dropped = app.event("dropped", Job, key="key")

    @app.workflow
    async def plain(ctx, job: Job) -> int:
        return job.n

    @app.workflow(
        debounce=Debounce(period="300ms", key=("key", "text")),
        batch=Batch(max_size=5, timeout="300ms", key="key"),
        concurrency=Concurrency(limit=2, key="key"),
        cancel_on=CancelOn(dropped, key="key"),
    )
    async def gated(ctx, jobs: list[Job]) -> int:
        return len(jobs)

    @app.workflow
    async def sleepy(ctx, job: Job) -> int:
        await ctx.step("before", _mark, job.marks, "before")
        await ctx.sleep("nap", job.seconds)
        await ctx.step("after", _mark, job.marks, "after")
        return job.n

    @app.workflow
    async def held(ctx, job: Job) -> int:
        """Stays in its second step until the file of marks says "go"."""
        await ctx.step("before", _mark, job.marks, "before")
        await ctx.step("hold", _hold, job.marks)
        await ctx.step("after", _mark, job.marks, "after")
        return job.n

    app.external("outside", Job)
    app.external("single", Job, concurrency=Concurrency(limit=1, key="key"))
    app.external("debounced", Job, debounce=Debounce(period=TIMER_S, key="key"))
    app.external("batched", Job, batch=Batch(max_size=10, timeout=TIMER_S))
    app.external("throttled", Job, throttle=Throttle(limit=1, period=TIMER_S))
    app.external("timed", Job, finish_timeout=TIMER_S, cancel_grace=0)
    app.external("impatient", Job, concurrency=Concurrency(limit=1), start_timeout=TIMER_S)
    return app


async def _mark(path: str, name: str) -> None:
    if path:
        with open(path, "a") as marks:
            marks.write(f"{name}\n")


async def _hold(path: str) -> None:
    await _mark(path, "hold")
    while "go" not in Path(path).read_text().split():
        await asyncio.sleep(0.05)


app = make_app(os.environ.get("TIDEGATE_TEST_APP", "faults"))
