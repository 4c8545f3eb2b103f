"""`ctx.progress` and `handle.watch()`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import groupby, pairwise

import msgspec
import pytest

from tests.runs.support import Link, failure, replace_worker
from tidegate import (
    App,
    AsyncSimulation,
    Batch,
    Concurrency,
    Debounce,
    InvalidInput,
    RateLimit,
    Retry,
    RunStatus,
    TidegateError,
)
from tidegate.schemas import commands as c
from tidegate.schemas.sealing import new_key


def progress(sim, handle):
    return sim.describe(handle).result["progress"]


class Tap(Link):
    """Notes each report of progress that reaches a home."""

    def __init__(self, sim):
        self.seen = []
        super().__init__(sim)

    def report(self, worker, command):
        if isinstance(command, c.ProgressMade):
            self.seen.append((self.sim.now, msgspec.json.decode(command.value)))
        super().report(worker, command)

    @property
    def values(self):
        return [value for _, value in self.seen]


def counting(app, upto=3, seconds=1.0, **options):
    @app.workflow(**options)
    async def count(ctx, _: object):
        async def work():
            for number in range(1, upto + 1):
                await asyncio.sleep(seconds)
                ctx.progress(number)
            await asyncio.sleep(seconds)

        await ctx.step("work", work)

    return count


def test_a_watcher_sees_each_state_and_report_and_ends_with_the_run(app, simulate):
    count, sim = counting(app), simulate(app)
    handle = sim.start(count, delay=5)
    seen = [(sim.now, *status) for status in handle.watch()]
    running = [(5 + number, "running", number or None) for number in range(4)]
    assert seen == [(0, "waiting", None), *running, (9, "succeeded", 3)]
    assert list(handle.watch()) == [RunStatus(state="succeeded", progress=3)]
    assert sim.records("replies") == []
    assert [each["name"] for each in sim.describe(handle).result["steps"]] == ["work"]


def test_a_run_that_nobody_watches_publishes_nothing_and_a_dead_watcher_costs_one(app, simulate):
    count, sim = counting(app, upto=50), simulate(app)
    unwatched, handle = sim.start(count), sim.start(count)
    with pytest.raises(TimeoutError):
        list(handle.watch(timeout=0.5))
    sim.run_until_idle()
    assert [each.result["progress"] for each in sim.records("watches")] == [None, 1]
    assert sim.records("replies") == [] and progress(sim, unwatched) == 50


def test_reports_are_merged_and_the_last_of_a_step_comes_with_its_result(app, simulate):
    count, sim = counting(app, upto=1000, seconds=0.002), simulate(app)
    tap, handle = Tap(sim), sim.start(count)
    handle.result()
    assert 20 <= len(tap.seen) <= 22 and tap.seen[-1] == (2.002, 1000)
    assert progress(sim, handle) == 1000


def test_a_watcher_of_many_short_steps_hears_ten_times_a_second(app, simulate):
    @app.workflow
    async def flow(ctx):
        for number in range(100):
            await ctx.step(f"s{number}", asyncio.sleep, 0.01)
            ctx.progress(number)
        await ctx.step("rest", asyncio.sleep, 5)

    sim = simulate(app)
    seen = [(round(sim.now * 1000), each.progress) for each in sim.start(flow).watch()]
    assert [b - a for (a, _), (b, _) in pairwise(seen[:-1])][:10] == [100] * 10
    assert seen[-2][0] <= 1100 and seen[-2][1] == 99


def test_sync_steps_and_their_own_threads_report_a_copy(app, simulate):
    @app.workflow
    async def flow(ctx):
        def work():
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(ctx.progress, range(200)))
            ctx.progress(done := [1])
            done.append(2)

        await ctx.step("work", work)
        await ctx.sleep("nap", 1)

    assert list(simulate(app).start(flow).watch()) == [("running", [1]), ("succeeded", [1])]


def test_an_attempt_that_timed_out_does_not_report_over_the_next(app, simulate):
    threads = []  # a thread has a copy of its attempt's context

    @app.workflow
    async def flow(ctx):
        async def work():
            threads.append(copy_context())
            ctx.progress(len(threads))
            await asyncio.sleep(0 if threads[1:] else 60)
            threads[0].run(ctx.progress, "late")

        await ctx.step("work", work, timeout=1)

    sim = simulate(app)
    assert list(sim.start(flow).watch())[-1] == ("succeeded", 2)


def test_a_replay_reports_nothing_old_and_unwinding_nothing_at_all(app, simulate):
    @app.workflow
    async def flow(ctx):
        async def work(name):
            await asyncio.sleep(1)
            ctx.progress(f"in {name}")
            await asyncio.sleep(1)

        try:
            for name in "ab":
                ctx.progress(f"before {name}")
                await ctx.step(name, work, name)
                await ctx.sleep(f"after {name}", "1h")
        finally:
            ctx.progress("over")

    sim = simulate(app)
    tap, handle = Tap(sim), sim.start(flow)
    sim.advance(1.5)
    replace_worker(sim)
    assert progress(sim, handle) == "in a"
    sim.advance("30m")
    replace_worker(sim)
    handle.result()
    assert tap.values == ["before a", "in a", "in a", "before b", "in b", "over"]


def test_a_report_that_was_lost_with_its_worker_is_made_again(app, simulate):
    @app.workflow
    async def flow(ctx):
        ctx.progress("first")
        await ctx.step("a", asyncio.sleep, 0.01)
        ctx.progress("second")
        await ctx.step("b", asyncio.sleep, 60)

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(0.05)
    assert progress(sim, handle) == "first"
    replace_worker(sim)
    assert progress(sim, handle) == "second"


def test_progress_and_its_watchers_go_on_through_laps(app, simulate):
    @app.workflow
    async def flow(ctx):
        await ctx.sleep("before", 1)
        ctx.progress(ctx.lap)
        await ctx.sleep("after", 1)
        if ctx.lap < 3:
            await ctx.continue_as_new(None)

    seen = [each.progress for each in simulate(app).start(flow).watch()]
    assert [value for value, _ in groupby(seen)] == [None, 1, 2, 3]


def test_a_failed_attempt_keeps_its_progress_and_a_restart_begins_afresh(app, simulate, trace):
    step = trace.raising(*[ValueError()] * 2)

    @app.workflow(concurrency=Concurrency(1))
    async def flow(ctx):
        async def work():
            await asyncio.sleep(1)
            ctx.progress(len(trace.names))
            await step()

        ctx.progress("begun")
        await ctx.step("work", work, retry=Retry(max_attempts=2))

    sim = simulate(app)
    handle = sim.start(flow)
    seen = list(handle.watch())
    assert seen[:2] == [("running", "begun"), ("running", 0)]
    assert seen[-1] == ("failed", 1)
    sim.pause(flow)
    sim.send("controls", {"op": "restart", "workflow": "flow", "start_id": handle.start_id})
    watch = handle.watch()
    assert next(watch) == ("waiting", 1)
    sim.unpause(flow)
    assert next(watch) == ("running", "begun") and list(watch)[-1] == ("succeeded", 2)


def test_a_watch_ends_when_a_restart_is_given_up(app, simulate):
    @app.workflow(start_timeout=60)
    async def flow(ctx):
        raise ValueError

    async def main():
        async with AsyncSimulation(app) as sim:
            handle = await sim.start(flow)
            await sim.pause(flow)
            await sim.send("controls", {"op": "restart", "run_id": sim.admissions()[0].run_id})

            async def cancel():
                await sim.advance(5)
                await sim.cancel(handle)

            task = asyncio.create_task(cancel())
            assert [each.state async for each in handle.watch()] == ["waiting", "failed"]
            await task

    asyncio.run(main())


@pytest.mark.parametrize("in_step", [False, True])
@pytest.mark.parametrize(
    ("value", "kind", "problem"),
    [
        ("x" * 4095, "SizeLimitExceeded", "is 4,097 bytes, over the limit of 4 KiB"),
        (object(), "SerializationError", "its progress"),
        ({"done": float("nan")}, "SerializationError", "done"),
        (float("nan"), "SerializationError", "not finite; report None or text in its place"),
        ({"$sealed": "x"}, "SerializationError", "reserved"),
    ],
    ids=["large", "object", "nan", "only nan", "reserved"],
)
def test_a_bad_value_is_refused_and_the_last_stays(app, simulate, in_step, value, kind, problem):
    @app.workflow
    async def flow(ctx):
        ctx.progress("x" * 4094)
        await ctx.step("s", lambda: ctx.progress(value)) if in_step else ctx.progress(value)

    sim = simulate(app)
    handle = sim.start(flow)
    assert kind in str(error := failure(handle)) and problem in str(error)
    assert progress(sim, handle) == "x" * 4094


def test_a_watch_follows_the_start_that_stands_for_its_own(app, simulate):
    count, sim = counting(app, upto=1, debounce=Debounce(10)), simulate(app)
    watch = sim.start(count).watch()
    assert next(watch) == ("waiting", None)
    for _ in range(3):
        sim.start(count)
    assert list(watch) == [("running", None), ("running", 1), ("succeeded", 1)]


def test_a_watch_of_a_start_that_never_runs_ends_with_its_fate(app, simulate):
    count, sim = counting(app, rate_limit=RateLimit(1, "1h")), simulate(app)
    sim.start(count)
    assert list(sim.start(count).watch()) == [("dropped", None)]


def test_each_item_of_a_batch_sees_its_progress_through_restarts_of_the_node(app):
    @app.workflow(batch=Batch(3, "1m"))
    async def flow(ctx, items: list[int]):
        for item in items:
            ctx.progress({"message": item})
            await ctx.sleep(f"nap {item}", 100)

    async def main():
        async with AsyncSimulation(app) as sim:

            async def watched(handle):
                return [status async for status in handle.watch()]

            async def trouble():
                for _ in range(20):
                    await sim.advance(20)
                    await sim.restart_node()

            handles = await sim.start_many(flow, [1, 2])
            return await asyncio.gather(*map(watched, handles), trouble())

    naps = [("sleeping", {"message": item}) for item in (1, 2)]
    for seen in asyncio.run(main())[:2]:
        assert [each for each in seen if each.state != "running"] == [
            ("waiting", None),
            *naps,
            ("succeeded", {"message": 2}),
        ]


def test_the_progress_of_an_encrypted_run_is_sealed_everywhere(simulate):
    app = App("secret", encryption_keys=new_key())

    @app.workflow(encrypt=True)
    async def flow(ctx):
        for name in "ab":
            ctx.progress({"patient": "Lovelace"})
            await ctx.sleep(name, 1)

    sim = simulate(app)
    handle, value = sim.start(flow), {"patient": "Lovelace"}
    assert list(handle.watch()) == [("running", value), ("succeeded", value)]
    assert progress(sim, handle) == value
    assert "Lovelace" not in repr(sim.records()) + stored(sim)


def stored(sim):
    sim._engine.node.flush()
    return repr([each.scan(b"", b"\xff", 10_000) for each in sim._engine.node.backings])


def test_a_tenant_watches_only_its_own_and_an_erase_takes_its_progress(app, simulate):
    @app.workflow
    async def flow(ctx):
        ctx.progress(f"work of {ctx.tenant}")
        await ctx.sleep("nap", "1h")

    sim = simulate(app)
    acme, other = [sim.start(flow, id="one", tenant=each).watch() for each in ("acme", "other")]
    assert (next(acme).progress, next(other).progress) == ("work of acme", "work of other")
    with pytest.raises(InvalidInput, match="ambiguous"):
        next(sim.handle(flow, "one").watch())
    sim.erase("acme")
    assert "work of acme" not in stored(sim) and "work of other" in stored(sim)
    with pytest.raises(TidegateError, match="no longer kept"):
        next(acme)
    assert list(other)[-1] == ("succeeded", "work of other")


@pytest.mark.parametrize("cursor", ["x", "a.b.c", "..", "a.b." + "9" * 900, "a.b.²"])
def test_a_cursor_that_no_answer_gave_is_answered_at_once(app, simulate, cursor):
    count, sim = counting(app), simulate(app)
    target = {"workflow": "count", "start_id": sim.start(count).start_id}
    sim.send("controls", {"op": "watch", "id": "w", "cursor": cursor, **target})
    sim.send("controls", {"op": "watch", "id": "bad"})
    assert [each.status for each in sim.records("watches")] == ["confirmed", "rejected"]


def test_watchers_that_have_gone_do_not_pile_up(app, simulate):
    count, sim = counting(app), simulate(app)
    next(sim.start(count).watch())
    found = sim.records("watches")[0].result
    for number in range(130):
        ask = {"op": "watch", "id": str(number), "run_id": found["run_id"]}
        sim.send("controls", ask | {"cursor": found["cursor"]})
    sim.run_until_idle()
    statuses = [each.status for each in sim.records("watches")[1:]]
    assert statuses == ["rejected"] * 30 + ["confirmed"] * 100
