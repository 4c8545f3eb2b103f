"""The app whose state the samples hold. Its declarations and bodies must stay as they are.

What is to end by itself takes a second, and what is not takes a century. So the runs end alike in
virtual time and on the real clock, however long ago the sample was made.
"""

import asyncio

from pydantic import BaseModel

from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    RateLimit,
    Retry,
    Schedule,
    Singleton,
    Throttle,
)

CENTURY = "36500d"


class Item(BaseModel):
    key: str = "k"
    n: int = 0
    text: str = ""


def make_app(name="sample", *, later=True):
    """Without `later` it is the code that made the sample, which leaves work undone."""
    app = App(name, keep_runs=CENTURY)
    news = app.event("news", Item, key="key", keep=CENTURY)
    stop = app.event("stop", Item, key="key", keep=CENTURY)

    async def when(word):
        """Tells a recorded result from one that was computed again."""
        return f"{word} {'later' if later else 'earlier'}"

    async def hang():
        await asyncio.sleep(0 if later else 10**6)

    async def flaky():
        if not later:
            raise ConnectionError("not yet")

    def echo(title, **options):
        @app.workflow(title, **options)
        async def body(ctx, item: Item) -> int:
            return item.n

        return body

    plain = echo("plain", idempotency_key="n")
    echo("debounced", debounce=Debounce(period=1, key="key"))
    echo("throttled", throttle=Throttle(limit=1, period=1))
    echo("rated", rate_limit=RateLimit(limit=1, period=CENTURY, key="key"))
    echo("paused")
    echo("shared", concurrency=Concurrency(5, key="key"), throttle=Throttle(1, 1, fair="key"))
    echo("watched", cancel_on=CancelOn(stop, key="key"), concurrency=Concurrency(5, key="text"))
    echo("scheduled", schedule=Schedule("0 0 29 2 *", "UTC", payload=Item()))
    alone = {"singleton": Singleton("skip", key="key"), "concurrency": Concurrency(5)}
    app.external("outside", Item, finish_timeout=CENTURY, **alone)

    @app.workflow(batch=Batch(max_size=10, timeout=1, key="key"))
    async def batched(ctx, items: list[Item]) -> list[int]:
        return [item.n for item in items]

    @app.workflow(concurrency=Concurrency(limit=1, key="key"))
    async def stepped(ctx, item: Item) -> list[str]:
        first = await ctx.step("first", when, "first")
        await ctx.step("hang", hang)
        return [first, await ctx.step("last", when, "last")]

    @app.workflow
    async def sleepy(ctx, item: Item) -> int:
        await ctx.sleep("nap", 1)
        return len(item.text)

    @app.workflow
    async def retried(ctx, item: Item) -> str:
        await ctx.step("flaky", flaky, retry=Retry(max_attempts=5, initial=1))
        return "mended"

    @app.workflow(signals={"early": Item, "late": Item})
    async def signalled(ctx, item: Item) -> list[int]:
        late = await ctx.wait_for_signal("late", timeout=CENTURY)
        return [(await ctx.wait_for_signal("early", timeout=CENTURY)).n, late.n]

    @app.workflow
    async def listening(ctx, item: Item) -> int:
        return (await ctx.wait_for_event(news, key=item.key, timeout=CENTURY)).n

    @app.workflow
    async def parent(ctx, item: Item) -> list[int]:
        children = [await ctx.start_child("quick", plain, item)]
        children.append(await ctx.start_child("slow", sleepy, Item(text="abc")))
        return [await child.result() for child in children]

    @app.workflow
    async def budgeted(ctx, item: Item) -> str:
        await ctx.wait_for_budget("tokens", lambda: later, recheck=1, timeout=CENTURY)
        return "afforded"

    @app.workflow(suspend_on_failure=True)
    async def parked(ctx, item: Item) -> str:
        await ctx.step("flaky", flaky, retry=Retry(max_attempts=1))
        return "resumed"

    return app
