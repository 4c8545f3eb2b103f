"""The workflows that are measured. Like the peers', each body notes its run in a ledger file."""

import asyncio
import operator
import time
from pathlib import Path

from pydantic import BaseModel

from benchmarks.peers import common
from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    PermanentError,
    RateLimit,
    Singleton,
    Throttle,
)

DEBOUNCE_SECONDS = 2.0  # as in the DBOS benchmark
LARGE_BYTES = 500_000
CALLERS, REPORT_BYTES = 4000, 332_000
app = App("bench")


class Item(BaseModel):
    n: int
    key: str = ""
    hold: float = 0


class Wide(BaseModel):
    """A key for each control, so that each is on a partition of its own."""

    n: int
    order: str
    user: str
    cart: str
    tenant: str
    region: str
    session: str
    rank: int


class Bulky(BaseModel):
    text: str
    hold: float


class Session(BaseModel):
    session: str


logout = app.event("logout", Session, key="session")


async def step() -> int:
    return 1


async def body(ctx, item: Item) -> int:
    started = time.time()
    if item.hold:  # only in the warm-up
        await ctx.step("hold", asyncio.sleep, item.hold)
    common.record(item.n, started)
    return item.n


plain = app.workflow("plain")(body)
fresh = App("fresh")  # has no history, while `app` has
fresh.workflow("plain")(body)
gated = app.workflow("gated", concurrency=Concurrency(common.LIMITS["gated"], key="key"))(body)
handover = app.workflow("handover", concurrency=Concurrency(1, key="key"))(body)
debounce = app.workflow("debounce", debounce=Debounce(DEBOUNCE_SECONDS, key="key"))(body)
hot_key = app.workflow("hot_key", concurrency=Concurrency(1000, key="key"))(body)
queued = app.external("queued", Item, concurrency=Concurrency(1, key="key"))


@app.workflow
async def steps(ctx, item: Item) -> int:
    started = time.time()
    done = sum([await ctx.step(f"step-{n}", step) for n in range(common.STEPS)])
    common.record(item.n, started, done)
    return item.n


@app.workflow
async def ignore(ctx, report: dict) -> None:
    pass


@app.workflow(
    idempotency_key="order",
    rate_limit=RateLimit(1000, "1s", key="user"),
    singleton=Singleton("skip", key="cart"),
    concurrency=Concurrency(50, key="tenant"),
    throttle=Throttle(1000, "1s", key="region"),
    priority="rank",
    start_timeout="10m",
    finish_timeout="10m",
    cancel_on=CancelOn(logout, key="session"),
    on_failure=ignore,
)
async def every_control(ctx, item: Wide) -> int:
    common.record(item.n, time.time())
    return item.n


@app.workflow
async def timer(ctx, due_ms: int) -> int:
    return due_ms


@app.workflow
async def sleeper(ctx, item: Item) -> None:
    await ctx.sleep("long", "30d")


@app.workflow
async def subscriber(ctx, item: Item) -> None:
    for n in range(5):
        await ctx.step(f"step-{n}", step)
    await ctx.sleep("renewal", "30d")


@app.workflow
async def long_run(ctx, item: Item) -> int:
    return sum([await ctx.step(f"step-{n}", step) for n in range(item.n)])


@app.workflow
async def bulky(ctx, item: Bulky) -> int:
    await ctx.step("hold", asyncio.sleep, item.hold)
    return len(item.text)


async def large() -> str:
    return "x" * LARGE_BYTES


async def wait_at_gate(mark: Path) -> None:
    mark.touch()
    while not mark.with_suffix("").exists():
        await asyncio.sleep(0.1)
    await asyncio.sleep(2)


@app.workflow
async def long_journal(ctx, mark: str) -> None:
    for n in range(60):
        await ctx.step(f"step-{n}", large)
    await ctx.step("gate", wait_at_gate, Path(mark))


# What a flood of due work is made of, and a workflow that has nothing to do with it.

closing = app.event("closing", Session, key="session")
notice = app.event("notice", Session)
crowd = app.external("crowd", Session, cancel_on=CancelOn(closing, key="session"))
picky = app.external("picky", Session, cancel_on=CancelOn(notice, match=operator.eq))


@app.workflow
async def alarm(ctx, due_ms: int) -> None:
    await ctx.sleep_until("due", due_ms)


@app.workflow
async def digest(ctx, n: int) -> int:
    return n


@app.workflow
async def bystander(ctx, n: int) -> int:
    return n


@app.workflow(batch=Batch(CALLERS + 1, "10m"))
async def report(ctx, items: list[int]) -> str:
    return "x" * REPORT_BYTES


@app.workflow
async def part(ctx) -> str:
    return await large()


@app.workflow
async def gathers(ctx, children: bool) -> int:
    async def child(name):
        return await (await ctx.start_child(name, part, None)).result()

    calls = [child(f"c{n}") if children else ctx.step(f"s{n}", large) for n in range(300)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    return sum(len(each) for each in results if isinstance(each, str))


class Order(BaseModel):
    n: int
    customer: str
    text: str


@app.workflow(labels={"customer": "customer"})
async def order(ctx, given: Order) -> int:
    """One in a hundred fails."""
    done = sum([await ctx.step(f"step-{n}", step) for n in range(3)])
    if given.n % 100 == 0:
        raise PermanentError(f"order {given.n} was declined")
    return done
