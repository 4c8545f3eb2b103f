import asyncio
from contextlib import asynccontextmanager, nullcontext

import pytest

from tidegate import App, AsyncSimulation, ConfigError, DeclarationError, Simulation, current_step


def make_app(lifespan):
    app = App("shop", lifespan=lifespan)

    @app.workflow
    async def use(ctx, seconds: int = 0):
        await ctx.step("work", asyncio.sleep, seconds)
        return ctx.resources

    return app


def noting(log, name):
    @asynccontextmanager
    async def lifespan(app):
        log.append(f"enter {name} of {await asyncio.to_thread(str, app.name)}")
        yield name
        log.append(await asyncio.to_thread(str, f"leave {name}"))

    return make_app(lifespan)


def test_a_simulation_enters_once_whatever_becomes_of_its_workers():
    app = noting(log := [], "a")
    with Simulation(app) as sim:
        sim.kill_worker()
        sim.start_worker()
        sim.start_worker(app)
        sim.deploy(app)
        assert sim.start("use", 0).result() == "a"
        assert log == ["enter a of shop"]
    Simulation(app, execute=False).close()
    assert log == ["enter a of shop", "leave a"]


def test_another_app_has_its_own_and_the_old_one_is_left_after_its_last_step():
    log = []
    with Simulation(noting(log, "a")) as sim:
        sim.start("use", 60)
        sim.deploy(noting(log, "b"))
        assert sim.start("use", 0).result() == "b" and "leave a" not in log
        sim.run_until_idle()
        sim.kill_worker(sim.start_worker(noting(log, "c")))
        sim.deploy(noting(log, "d"))
    words = " ".join(log).replace(" of shop", "")
    assert words == "enter a enter b leave a enter c leave c leave b enter d leave d"


def test_steps_share_its_loop_and_its_background_tasks_follow_the_clock():
    ticks = []

    async def tick():
        while True:
            await asyncio.sleep(10)
            ticks.append(asyncio.get_running_loop())

    @asynccontextmanager
    async def lifespan(app):
        async with asyncio.TaskGroup() as group:
            ticking = group.create_task(tick())
            yield asyncio.get_running_loop()
            ticking.cancel()

    app = App("shop", lifespan=lifespan)

    @app.workflow
    async def same(ctx) -> bool:
        async def compare():
            return current_step().resources is asyncio.get_running_loop()

        await ctx.sleep("rest", 35)
        return await ctx.step("compare", compare)

    with Simulation(app) as sim:
        assert sim.start(same).result() is True
    assert len(ticks) == 3


def test_an_async_simulation_enters_and_leaves_it():
    async def test():
        async with AsyncSimulation(noting(log, "a")) as sim:
            assert log == ["enter a of shop"]
            await sim.deploy(noting(log, "b"))
            assert await (await sim.start("use", 5)).result() == "b"

    log = []
    asyncio.run(test())
    assert log == ["enter a of shop", "leave a", "enter b of shop", "leave b"]


async def fail(seconds=0):
    await asyncio.sleep(seconds)
    raise OSError("no database")


@asynccontextmanager
async def fails_early(app):
    yield await fail()


@asynccontextmanager
async def fails_in_use(app):
    async with asyncio.TaskGroup() as group:
        group.create_task(fail(5))
        yield


@asynccontextmanager
async def fails_late(app):
    yield
    await fail()


@asynccontextmanager
async def never_yields(app):
    yield await asyncio.Event().wait()


@asynccontextmanager
async def never_ends(app):
    yield
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("lifespan", "said"),
    [
        (fails_early, "failed before it yielded: OSError: no database"),
        (fails_in_use, "failed while it was in use: OSError: no database"),
        (fails_late, "failed while it was left: OSError: no database"),
        (never_yields, "did not yield"),
        (never_ends, "did not end"),
        (lambda app: {}, "gave a dict, not an async context manager"),
        (lambda: nullcontext(), "failed before it yielded: TypeError: .* 0 positional"),
    ],
)
def test_a_lifespan_that_goes_wrong_is_named(lifespan, said):
    async def awaited():
        async with AsyncSimulation(make_app(lifespan)) as sim:
            await sim.advance(10)

    refused = pytest.raises(ConfigError, match=f"the lifespan of app 'shop' {said}")
    with refused, Simulation(make_app(lifespan)) as sim:
        sim.advance(10)
    with pytest.raises(ConfigError, match=said):
        asyncio.run(awaited())


@pytest.mark.parametrize("lifespan", [fails_late.__wrapped__, fails_late(None), fail, "pool"])
def test_what_cannot_be_a_lifespan_is_refused_at_once(lifespan):
    with pytest.raises(DeclarationError, match=r"lifespan .*asynccontextmanager"):
        App("shop", lifespan=lifespan)
