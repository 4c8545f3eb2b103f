"""How long another workflow waits while 50,000 things come due at once.

The bystander's starts come one after another, every other one with a delay, so that it needs a
timer too. `wait_s` is the longest from a start to its result, less the delay.
"""

import statistics
import time

from benchmarks import app
from benchmarks.app import Session
from benchmarks.peers import common
from benchmarks.rig import CHUNK, rig, until

COUNT = 50_000
_DELAY_S = 0.2
_LEAD_S = 150  # from the first start until the timers are due


def alarms():
    """50,000 runs sleep until one instant."""
    with rig() as on:
        due = time.time() + _LEAD_S
        on.send(app.alarm, [round(due * 1000)] * COUNT)
        until(lambda: on.count(state="sleeping") == COUNT, "the sleepers", interval=1)
        return from_instant(due, on, lambda: not on.count(workflow="alarm"))


def delays():
    """50,000 starts are delayed until one instant."""
    with rig() as on:
        due = time.time() + _LEAD_S / 3
        for _ in range(COUNT // CHUNK):
            on.client.start_many(app.timer, [0] * CHUNK, at=round(due * 1000))
        until(lambda: on.count(control="delay") == COUNT, "the starts", interval=1)
        return from_instant(due, on, lambda: not on.count(workflow="timer"))


def cancels():
    """One event cancels 50,000 paused starts."""
    with rig() as on:
        _hold(on, app.crowd)
        return _beside(
            on,
            lambda: on.client.emit(app.closing, Session(session="s")),
            lambda: not on.count(workflow="crowd"),
        )


def mismatches():
    """An event with no key matches none of 50,000 starts. A second matches one, to show the end."""
    with rig() as on:
        _hold(on, app.picky)
        on.send(app.picky, [Session(session="last")])
        until(lambda: on.count(control="pause") == COUNT + 1, "the last start")

        def emit():
            on.client.emit(app.notice, Session(session="none"))
            on.client.emit(app.notice, Session(session="last"))

        return _beside(on, emit, lambda: on.count(control="pause") == COUNT)


def _hold(on, workflow):
    on.client.pause(workflow)
    on.send(workflow, [Session(session="s")] * COUNT)
    until(lambda: on.count(control="pause") == COUNT, "the starts", interval=1)


def from_instant(due, on, is_over):
    common.require(time.time() < due - 2, "the timers came due before all were set")
    return _beside(on, lambda: time.sleep(due - time.time() - _DELAY_S / 2), is_over)


def _beside(on, begin, is_over):
    def wait_s(n):
        started, delay = time.time(), None if n % 2 else _DELAY_S
        on.client.start(app.bystander, n, delay=delay).result(600)
        return time.time() - started - (delay or 0)

    quiet = [wait_s(n) for n in range(4)][1:]
    begin()
    started, waits = time.time(), []
    while not waits or not is_over():
        waits += [wait_s(0), wait_s(1)]
    return {
        "wait_s": max(waits),
        "median_wait_s": statistics.median(waits),
        "quiet_wait_s": max(quiet),
        "seconds": time.time() - started,
    }
