"""Sync steps on a real worker, where a thread can outlast its timeout or wait for its turn."""

import asyncio
import threading
from contextlib import contextmanager

import pytest

from tests.support.processes import Deployment
from tests.support.served_app import thread_worker
from tests.support.waiting import wait_until
from tidegate import App, Client, Concurrency, Retry, RunFailed
from tidegate.worker import threads

ONCE = Retry(max_attempts=1)


@pytest.fixture
def deployment(brokers, tmp_path):
    with Deployment(brokers, tmp_path) as deployment:
        yield deployment


@contextmanager
def served(deployment, app):
    deployment.thread_node(app=app).ready()
    settings = deployment.settings()
    with thread_worker(app, settings), Client.from_settings(app, settings) as client:
        yield client


def test_a_thread_past_its_timeout_keeps_its_permit_beyond_its_run(deployment):
    app, began, released = App(deployment.name), [], threading.Event()

    def work(name):
        began.append(name)
        released.wait(60)

    @app.workflow
    async def flow(ctx, name: str):
        await ctx.step("a", work, name, timeout=0.2, retry=ONCE, concurrency=Concurrency(1))

    with served(deployment, app) as client:
        try:
            with pytest.raises(RunFailed, match="TimeoutError"):
                client.start(flow, "first").result(60)
            second = client.start(flow, "second")
            [key] = wait_until(lambda: client.list("keys").result["items"], 60, "a queue")
            assert (key["in_use"], key["waiting"], began) == (1, 1, ["first"])
        finally:
            released.set()
        second.result(60)
        assert began == ["first", "second"]


def test_the_wait_for_a_thread_is_no_part_of_a_timeout(deployment, monkeypatch):
    monkeypatch.setattr(threads, "SPARE_THREADS", -999)  # which leaves one
    app, began, released = App(deployment.name), threading.Event(), threading.Event()

    @app.workflow
    async def hog(ctx):
        await ctx.step("a", lambda: began.set() or released.wait(60))

    @app.workflow
    async def patient(ctx):
        step = asyncio.create_task(ctx.step("a", int, 7, timeout=0.5, retry=ONCE))
        await ctx.sleep("past the timeout", 1.5)
        await ctx.step("make room", make_room)
        return await step

    async def make_room():
        released.set()

    with served(deployment, app) as client:
        client.start(hog)
        assert began.wait(60)
        assert client.start(patient).result(60) == 7
