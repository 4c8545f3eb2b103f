"""A simulation waits for a step's threads and processes, and for nothing that cannot come."""

import asyncio
import queue
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runs.support import failure
from tidegate import Retry
from tidegate.simulation.loop import VirtualLoop


@pytest.fixture
def waited(monkeypatch):
    """A semaphore that is released each time a simulation waits in real time."""
    count, wait = threading.Semaphore(0), VirtualLoop.wait_for_io
    monkeypatch.setattr(VirtualLoop, "wait_for_io", lambda loop: (count.release(), wait(loop)))
    return count


@pytest.fixture
def slow(waited):
    """Work that ends only if the simulation waits for it."""
    return lambda: waited.acquire(timeout=60) and 7


class Driver:
    """Works as aiosqlite does: one thread for each connection, fed by a queue."""

    def __init__(self, kind=queue.SimpleQueue):
        self.jobs = kind()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while job := self.jobs.get():
            future, work = job
            future.get_loop().call_soon_threadsafe(future.set_result, work())

    async def call(self, work):
        self.jobs.put((future := asyncio.get_running_loop().create_future(), work))
        return await future


async def by_future(work, make=lambda: asyncio.get_running_loop().create_future()):
    loop, future = asyncio.get_running_loop(), make()
    threading.Thread(target=lambda: loop.call_soon_threadsafe(future.set_result, work())).start()
    return await future


async def by_constructed_future(work):
    return await by_future(work, asyncio.Future)


async def by_queue(work):
    loop, results = asyncio.get_running_loop(), asyncio.Queue()
    threading.Thread(target=lambda: loop.call_soon_threadsafe(results.put_nowait, work())).start()
    return await results.get()


async def by_pool(work):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    [result] = await asyncio.gather(asyncio.wrap_future(future))
    return result


async def by_process(_):
    process = await asyncio.create_subprocess_exec(sys.executable, "-SIc", "raise SystemExit(7)")
    return await process.wait()


WAYS = [by_future, by_constructed_future, by_queue, by_pool, by_process, asyncio.to_thread]


@pytest.mark.parametrize("way", WAYS)
def test_a_steps_own_thread_or_process_takes_no_virtual_time(app, simulate, slow, way):
    @app.workflow
    async def flow(ctx):
        return await ctx.step("call", lambda: way(slow), timeout="20s")

    sim = simulate(app)
    assert (sim.start(flow).result(), sim.now) == (7, 0)


@pytest.mark.parametrize("way", [by_pool, asyncio.to_thread])
def test_a_timeout_ends_the_wait_for_a_thread(app, simulate, way):
    release = threading.Event()

    @app.workflow
    async def flow(ctx):
        await ctx.step("call", lambda: way(release.wait), timeout="20ms", retry=Retry(1))

    sim = simulate(app)
    assert "20 ms" in failure(sim.start(flow)).error_message
    assert sim.now == 0.02
    release.set()


def test_a_pooled_thread_that_is_older_than_the_simulation_is_waited_for(app, simulate, slow):
    driver = Driver()

    @app.workflow
    async def flow(ctx):
        return [await ctx.step(name, driver.call, slow) for name in "ab"]

    assert simulate(app).start(flow).result() == [7, 7]
    driver.jobs.put(None)


@pytest.mark.parametrize("kind", [queue.SimpleQueue, queue.Queue])
def test_idle_threads_do_not_slow_a_sleep_or_a_hang(app, simulate, waited, kind):
    drivers, gate, over = [], asyncio.Event(), threading.Event()
    threading.Thread(target=over.wait, daemon=True).start()

    async def connect_and_hang():
        drivers.append(Driver(kind))
        await drivers[0].call(int)
        await gate.wait()

    @app.workflow
    async def flow(ctx):
        await ctx.step("hang", connect_and_hang)
        await ctx.step("sleep", asyncio.sleep, 3600)
        await ctx.step("hang again", lambda: asyncio.Event().wait(), timeout="1h", retry=Retry(1))

    sim = simulate(app)
    handle = sim.start(flow)
    while waited.acquire(blocking=False):
        pass
    sim.advance(10)
    gate.set()
    assert "hang again" in failure(handle).error_message
    assert sim.now == 7210 and not waited.acquire(blocking=False)
    over.set()
    drivers[0].jobs.put(None)


def test_an_open_socket_does_not_slow_a_sleep(app, simulate, waited):
    async def nap():
        near, far = socket.socketpair()
        asyncio.get_running_loop().add_reader(near, int)
        with near, far:
            await asyncio.sleep(3600)
            asyncio.get_running_loop().remove_reader(near)

    @app.workflow
    async def flow(ctx):
        await ctx.step("nap", nap)

    sim = simulate(app)
    sim.start(flow).result()
    assert sim.now == 3600 and not waited.acquire(blocking=False)
