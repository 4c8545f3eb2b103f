import asyncio
import functools

import pytest

from tidegate import AsyncSimulation, Start, TidegateError


def in_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


@pytest.fixture
def nap(app):
    @app.workflow
    async def nap(ctx, seconds: int) -> int:
        return await ctx.step("nap", asyncio.sleep, seconds, seconds)

    return nap


@pytest.fixture
def approve(app):
    @app.workflow(signals={"go": int})
    async def approve(ctx) -> int:
        return await ctx.wait_for_signal("go", timeout="1d")

    return approve


@in_loop
async def test_results_are_awaited_together_each_with_its_own_timeout(app, nap):
    async def timed(handle, timeout):
        [result] = await asyncio.gather(handle.result(timeout), return_exceptions=True)
        return type(result), sim.now

    async with AsyncSimulation(app) as sim:
        long, short = await sim.start_many([Start(nap, 3600), Start(nap, 60)])
        found = await asyncio.gather(timed(long, None), timed(short, None), timed(long, 100))
    assert found == [(int, 3600), (int, 60), (TimeoutError, 100)]
    with pytest.raises(TidegateError, match="closed"):
        await sim.start(nap, 1)


@in_loop
async def test_the_clock_does_not_run_past_a_task_that_is_about_to_act(app, approve):
    async def later():
        await sim.advance("1h")
        for _ in range(20):
            await asyncio.sleep(0)
        return (await sim.signal(handle, "go", 7)).status

    async with AsyncSimulation(app) as sim:
        handle = await sim.start(approve)
        assert await asyncio.gather(handle.result(), later()) == [7, "confirmed"]
        assert sim.now == 3600


@in_loop
async def test_a_result_waits_for_a_start_that_another_task_sends(app, nap):
    sim = AsyncSimulation(app)
    result, _ = await asyncio.gather(sim.handle(nap, "x").result(), sim.start(nap, 5, id="x"))
    assert (result, len(sim._engine.workers)) == (5, 1)
    with pytest.raises(TimeoutError):
        await sim.handle(nap, "never").result()
    await sim.close()


@in_loop
async def test_a_cancelled_wait_leaves_the_clock_alone(app, approve):
    async with AsyncSimulation(app) as sim:
        handle = await sim.start(approve)
        waiting = asyncio.create_task(handle.result())
        await sim.advance(5)
        waiting.cancel()
        await sim.signal(handle, "go", 1)
        assert (await handle.result(), sim.now) == (1, 5)


@in_loop
async def test_outcomes_come_as_from_the_async_client(app, nap):
    async with AsyncSimulation(app) as sim:
        await (await sim.start(nap, 1)).result()
        async with sim.outcomes(since="now", timeout="1m") as outcomes:
            await sim.start_many(nap, [50, 100, 900])
            assert [each.output async for each in outcomes] == [50, 100]
        async with sim.outcomes("audit") as outcomes:
            assert (await anext(outcomes)).output == 1
        assert [each.output async for each in sim.outcomes("audit")] == [50, 100]


@in_loop
async def test_faults_are_awaited_and_a_step_may_publish(app):
    done, calls = app.event("done", int), []

    async def announce():
        calls.append(sim.now)
        await sim.emit(done, 7)

    @app.workflow
    async def flow(ctx) -> int:
        await ctx.step("announce", announce)
        await ctx.sleep("rest", "1h")
        return await ctx.wait_for_event(done)

    async with AsyncSimulation(app, start=10) as sim:
        handle = await sim.start(flow)
        await sim.kill_worker()
        await sim.restart_node()
        await sim.stop_worker(await sim.start_worker())
        await sim.start_worker()
        await sim.deploy(app)
        await sim.advance_to(20)
        await sim.run_until_idle()
        assert (await handle.result(), calls) == (7, [10])


@in_loop
async def test_a_step_can_use_what_the_tests_own_loop_has_made(app):
    async def shout(reader, writer):
        writer.write((await reader.readline()).upper())
        writer.close()

    async def call() -> str:
        begun.set()
        await gate.wait()
        writer.write(await word)
        return (await reader.readline()).decode()

    @app.workflow
    async def flow(ctx) -> str:
        return await ctx.step("call", call, timeout="20s")

    begun, gate = asyncio.Event(), asyncio.Event()
    word = asyncio.get_running_loop().create_future()
    async with (
        await asyncio.start_server(shout, "127.0.0.1") as server,
        AsyncSimulation(app) as sim,
    ):
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        handle = await sim.start(flow)
        await begun.wait()
        gate.set()
        word.set_result(b"hello\n")
        assert (await handle.result(), sim.now) == ("HELLO\n", 0)
        writer.close()


@in_loop
async def test_a_step_in_flight_goes_on_while_the_test_awaits_something_else(app):
    finished = asyncio.Event()

    async def work():
        await asyncio.to_thread(int)
        finished.set()

    @app.workflow
    async def flow(ctx):
        await ctx.step("work", work)

    async with AsyncSimulation(app) as sim:
        await sim.start(flow)
        assert await asyncio.wait_for(finished.wait(), 60)
