"""`tidegate check` on 10,000 sleeping runs, each with five steps, under four kinds of code."""

import json
import os
import subprocess
import time
from collections import Counter

from benchmarks import app
from benchmarks.app import Item
from benchmarks.peers import common
from benchmarks.rig import rig, until
from benchmarks.scale import TIDEGATE
from tidegate import App

RUNS = 10_000


def with_body(first="step-0", result_type=int, patches=()):
    """Other code for `app.subscriber`. A step that is called ends the process."""
    other = App(app.app.name)

    @other.workflow(patches=patches)
    async def subscriber(ctx, item: Item) -> None:
        if patches and ctx.patched("welcome"):
            await ctx.step("welcome", os.abort)
        for name in (first, *(f"step-{n}" for n in range(1, 5))):
            await ctx.step(name, os.abort, result_type=result_type)
        await ctx.sleep("renewal", "30d")

    return other


same, patched = with_body(), with_body(patches=["welcome"])
renamed, retyped = with_body(first="other"), with_body(result_type=Item)
EXPECTED = {"same": None, "patched": None, "renamed": "diverges", "retyped": "unreadable"}


def measure():
    """The whole process's seconds."""
    figures = {}
    with rig() as on:
        on.send(app.subscriber, (Item(n=n) for n in range(RUNS)))
        until(lambda: on.count(state="sleeping") == RUNS, "sleeping runs", interval=1)
        for code, problem in EXPECTED.items():
            command = ["check", f"{__name__}:{code}", "--json", "--brokers", on.broker.address]
            started = time.perf_counter()
            done = subprocess.run([*TIDEGATE, *command], capture_output=True, text=True)
            figures[f"{code}_s"] = time.perf_counter() - started
            found = Counter(json.loads(line)["problem"] for line in done.stdout.splitlines())
            common.require(f"Checked {RUNS:,} runs" in done.stderr, done.stderr)
            common.require(found == ({problem: RUNS} if problem else {}), f"{code}: {found}")
            common.require(done.returncode == bool(problem), f"{code}: {done.returncode}")
    return figures | {"slowest_s": max(figures.values())}
