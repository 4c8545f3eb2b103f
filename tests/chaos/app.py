"""An app with every control and every kind of durable call, for the chaos run and the soak."""

import asyncio
import json
import os
import secrets
import time

from pydantic import BaseModel

from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    FailureReport,
    NotAdmitted,
    PermanentError,
    RateLimit,
    Retry,
    RunCancelled,
    Schedule,
    Singleton,
    Throttle,
    WaitTimeout,
)

MARKS = "TIDEGATE_CHAOS_MARKS"  # names the file that each attempt of a step appends itself to
KEEP = "TIDEGATE_CHAOS_KEEP"


class Job(BaseModel):
    tenant: str = "t"
    doc: str = "d"
    n: int = 0


_keep = os.environ.get(KEEP, "1h")
# Workers die here by no fault of their runs, so none is to be parked for it.
app = App("chaos", keep_runs=_keep, max_crashes=1000)
deleted = app.event("deleted", Job, key="doc", keep=_keep)
approved = app.event("approved", Job, key="n", keep=_keep)
shared = Concurrency(limit=12, pool="shared")


async def attempt(ctx, name: str, before: str, fails: bool = False) -> str:
    """Each attempt has a result of its own, so a replay shows which one was recorded."""
    result = secrets.token_hex(4)
    if path := os.environ.get(MARKS):
        mark = {"run_id": ctx.run_id, "step": name, "before": before, "result": result}
        with open(path, "a") as marks:
            marks.write(json.dumps({**mark, "at": time.time_ns() // 1_000_000}) + "\n")
    await asyncio.sleep(0.2)
    if fails and secrets.randbelow(2):
        raise OSError("a passing failure")
    return result


async def step(ctx, name, before="", fails=False, **options):
    return await ctx.step(name, attempt, ctx, name, before, fails, **options)


@app.workflow
async def durable(ctx, job: Job) -> str:
    first = await step(ctx, "first")
    await ctx.sleep("nap", job.n % 5)
    retry = Retry(max_attempts=100, initial="200ms", max_interval="500ms")
    second = await step(ctx, "flaky", first, True, retry=retry)
    return await step(ctx, "pooled", second, concurrency=Concurrency(limit=8, pool="steps"))


@app.workflow(
    debounce=Debounce(period="1s", timeout="4s", key="doc"),
    idempotency_key=("doc", "n"),
    concurrency=[Concurrency(limit=2, key="tenant"), shared],
    cancel_on=CancelOn(deleted, key="doc"),
)
async def debounced(ctx, job: Job) -> str:
    return await step(ctx, "second", await step(ctx, "first"))


@app.workflow(
    batch=Batch(max_size=4, timeout="3s", key="tenant"),
    concurrency=[Concurrency(limit=1, key="tenant"), shared],
)
async def batched(ctx, jobs: list[Job]) -> str:
    return await step(ctx, "first")


@app.workflow(rate_limit=RateLimit(limit=2, period="10s", key="tenant"))
async def limited(ctx, job: Job) -> str:
    return await step(ctx, "first")


@app.workflow(throttle=Throttle(limit=3, period="1s"), priority="n")
async def throttled(ctx, job: Job) -> str:
    return await step(ctx, "first")


@app.workflow(idempotency_key="doc")
async def once(ctx, job: Job) -> str:
    return await step(ctx, "first")


@app.workflow(singleton=Singleton("skip", key="tenant"))
async def skipping(ctx, job: Job) -> str:
    await ctx.sleep("nap", 3)
    return await step(ctx, "first")


@app.workflow(singleton=Singleton("cancel", key="tenant"))
async def evicting(ctx, job: Job) -> str:
    first = await step(ctx, "first")
    await ctx.sleep("nap", 3)
    return await step(ctx, "second", first)


@app.workflow(on_failure="mourn")
async def saga(ctx, job: Job) -> str:
    async def undo(result: str) -> None:
        await attempt(ctx, "undo", result)

    first = await step(ctx, "first", undo=undo)
    if job.n % 2:
        raise PermanentError("an odd number")
    return await step(ctx, "second", first)


@app.workflow
async def mourn(ctx, report: FailureReport) -> str:
    return await step(ctx, "first")


@app.workflow(signals={"go": Job})
async def parent(ctx, job: Job) -> str:
    child = await ctx.start_child("child", throttled, job)
    await ctx.emit("approve", approved, job)
    try:
        await ctx.wait_for_event(approved, key=job.n, timeout="20s")
        await ctx.wait_for_signal("go", timeout="2s")
    except WaitTimeout:
        pass
    try:
        before = await child.result()
    except (NotAdmitted, RunCancelled):
        before = ""
    return await step(ctx, "first", before)


@app.workflow(on=deleted)
async def tidy(ctx, job: Job) -> str:
    return await step(ctx, "first")


@app.workflow(schedule=Schedule("*/5 * * * * *", "UTC"))
async def tick(ctx) -> str:
    return await step(ctx, "first")


app.external(
    "outside",
    Job,
    concurrency=Concurrency(limit=1, key="tenant"),
    start_timeout="8s",
    finish_timeout="5s",
    cancel_grace="1s",
    on_failure="mourn",
)
