"""The apps of the tests of durable runs. Each execution of a step appends a line to a file."""

import asyncio
import ctypes
import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from tidegate import App, Retry


class Job(BaseModel):
    name: str
    marks: str
    seconds: float = 0
    gated: bool = False  # its second step stays in flight until it is told to go on


class Mark(NamedTuple):
    name: str
    step: str
    pid: int
    at: float


def read_marks(path):
    lines = [line.split() for line in Path(path).read_text().split("\n")[:-1]]
    return [Mark(name, step, int(pid), float(at)) for name, step, pid, at in lines]


def mark(job: Job, step: str) -> None:
    with open(job.marks, "a") as marks:
        marks.write(f"{job.name} {step} {os.getpid()} {time.time()}\n")


async def work(job: Job, step: str) -> str:
    mark(job, step)
    await asyncio.sleep(job.seconds)
    while job.gated and step == "second" and not Path(f"{job.marks}.go").exists():
        await asyncio.sleep(0.05)
    return step


def hold(job: Job) -> None:
    """In a thread, until a file beside the marks says to go on."""
    mark(job, "hold")
    while not Path(f"{job.marks}.go").exists():
        time.sleep(0.05)


async def block(job: Job) -> None:
    mark(job, "block")
    time.sleep(job.seconds)


def hog(job: Job) -> None:
    """Holds the interpreter's lock, as a long regular expression does."""
    mark(job, "hog")
    ctypes.PyDLL(None).sleep(int(job.seconds))


def hang(job: Job) -> None:
    mark(job, "hang")
    threading.Event().wait()


def die(job: Job) -> None:
    mark(job, "die")
    os._exit(70)


def make_app(name, **options):
    app = App(name, **options)

    @app.workflow
    async def child(ctx, job: Job) -> str:
        return await ctx.step("inner", work, job, "inner")

    @app.workflow
    async def parent(ctx, job: Job) -> list[str]:
        got = [await ctx.step(each, work, job, each) for each in ("first", "second")]
        await ctx.sleep("nap", job.seconds)
        got.append(await (await ctx.start_child("child", child, job)).result())
        return [*got, await ctx.step("last", work, job, "last")]

    @app.workflow
    async def held(ctx, job: Job) -> None:
        await ctx.step("hold", hold, job)
        await ctx.step("after", work, job, "after")

    @app.workflow
    async def blocking(ctx, job: Job) -> None:
        await ctx.step("block", block, job)

    @app.workflow
    async def hogging(ctx, job: Job) -> None:
        await ctx.step("hog", hog, job)

    @app.workflow
    async def hanging(ctx, job: Job) -> None:
        options = {"timeout": 0.1, "retry": Retry(max_attempts=1)}
        steps = [ctx.step(f"hang-{n}", hang, job, **options) for n in range(int(job.seconds))]
        await asyncio.gather(*steps, return_exceptions=True)

    @app.workflow
    async def deadly(ctx, job: Job) -> None:
        await ctx.step("die", die, job)

    return app


app = make_app(os.environ.get("TIDEGATE_TEST_APP", "runs"))
