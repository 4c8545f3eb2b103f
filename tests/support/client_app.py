"""The app of the client's and the commands' tests. TIDEGATE_TEST_APP names it in processes."""

import json
import os

from pydantic import BaseModel

from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Context,
    Debounce,
    PermanentError,
    RateLimit,
    Schedule,
    Singleton,
    Start,
    Throttle,
)
from tidegate.schemas.sealing import new_key

KEY = os.environ.get("TIDEGATE_TEST_KEY") or new_key()


class Job(BaseModel):
    key: str = "k"
    n: int = 0
    text: str = ""


def make_app(name, *, limit=1, later=False, kafka_config=None):
    """`later` is a later release, with more workflows and a mended source."""
    app = App(name, encryption_keys=[KEY], kafka_config=kafka_config)
    dropped = app.event("dropped", Job, key="key")

    @app.workflow
    async def double(ctx: Context, job: Job) -> Job:
        return Job(key=job.key, n=2 * job.n, text=job.text)

    @app.workflow(encrypt=True)
    async def secret(ctx: Context, job: Job) -> str:
        return job.text

    @app.workflow
    async def broken(ctx: Context, job: Job) -> None:
        await ctx.step("break", _break, job.text)

    @app.workflow(suspend_on_failure=True)
    async def fragile(ctx: Context, job: Job) -> None:
        await ctx.step("break", _break, job.text)

    @app.workflow(debounce=Debounce(period="500ms", key="key"))
    async def latest(ctx: Context, job: Job) -> int:
        return job.n

    @app.workflow(signals={"go": Job}, updates={"add": Job})
    async def talker(ctx: Context, job: Job) -> int:
        added = await ctx.wait_for_update("add", lambda more: job.n + more.n)
        await ctx.step("count", lambda: [ctx.progress(n) for n in range(added + 1)] and job.text)
        return added + (await ctx.wait_for_signal("go")).n

    @app.workflow(singleton=Singleton("skip", key="key"), signals={"add": int}, encrypt=True)
    async def entity(ctx: Context, job: Job) -> list[int]:
        return [await ctx.wait_for_signal("add") for _ in range(job.n)]

    @app.workflow(
        schedule=Schedule("0 0 29 2 *", "Europe/Paris", payload=lambda at: {"n": at.year})
    )
    async def leap(ctx: Context, job: Job) -> int:
        return job.n

    app.external("outside", Job, cancel_on=CancelOn(dropped, key="key"), cancel_grace=0)
    app.external("single", Job, concurrency=Concurrency(limit=1, key="key"), cancel_grace=0)
    app.external("paired", Job, batch=Batch(2, "1h"), labels={"key": "key"}, cancel_grace=0)
    app.external(
        "everything",
        Job,
        debounce=Debounce(period="100ms", key=("key", "n")),
        idempotency_key=("key", "n"),
        batch=Batch(max_size=2, timeout="100ms", key=("key", "text")),
        rate_limit=RateLimit(limit=100, period="1m", key="key"),
        singleton=Singleton("skip", key=("key", "text")),
        concurrency=Concurrency(limit=limit, key="key"),
        throttle=Throttle(limit=100, period="1m"),
        priority="n",
        start_timeout="1h",
        finish_timeout="1h",
        cancel_on=CancelOn(dropped, key="key"),
        cancel_grace=0,
    )
    if later:
        app.external("newer", Job)

    @app.source(f"{name}-orders")
    def orders(record):
        text = record.value.decode()
        yield Start(double, json.loads(text.replace("'", '"') if later else text))

    return app


def _break(text: str) -> None:
    raise PermanentError(text)


app = make_app(os.environ.get("TIDEGATE_TEST_APP", "clients"))
later = make_app(app.name, limit=2, later=True)
