"""Events' keys that format 1 spelt another way, and steps' limits, are still found afterwards."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel, create_model

from tests.formats.test_format_1 import as_format_1, through_format_1
from tidegate import App, CancelOn, Simulation, Throttle, WaitTimeout
from tidegate.schemas.declarations import checks
from tidegate.topology.intake import routing
from tidegate.topology.upgrade.format_1_keys import text_in_format_1
from tidegate.worker.waits import load_numbers

NOON = datetime(2030, 5, 1, 12, tzinfo=timezone(timedelta(hours=2)))


@dataclass(frozen=True)
class Seat:
    row: int
    name: str


class Booking(BaseModel):
    id: UUID
    note: str
    price: Decimal
    day: date
    seat: Seat


SEAT = Seat(3, "a b=c")
BOOKING = Booking(id=UUID(int=1), note="it's x=1", price="1.50", day=NOON.date(), seat=SEAT)
# As it was when the work began, and an equal value that an event brings.
VALUES = [(NOON, NOON.astimezone(UTC)), (Decimal("1.50"),) * 2, (SEAT,) * 2, (BOOKING,) * 2]


def keyed_app(value, key):
    app, model = App("a"), create_model("Keyed", at=(type(value), ...), org=(str, "acme"))
    app.event("done", model, key=key)
    app.external("job", model, cancel_on=CancelOn("done", key=key))

    @app.workflow
    async def flow(ctx, nap: int):
        await ctx.sleep("nap", nap)
        try:
            await ctx.wait_for_event(
                "done", key=("acme", value) if key == ("org", "at") else value, timeout="1h"
            )
        except WaitTimeout:
            return "timed out"
        return "woken"

    return app, model


def spell_as_released(patch):
    patch.setattr(routing, "key_text", text_in_format_1)
    patch.setattr(checks, "key_text", text_in_format_1)


def migrate(sim):
    def as_released(code, row):
        if code == "w" and row.kind == "event":
            row.note = as_format_1(load_numbers(row.note)[:2])

    through_format_1(sim, as_released)
    sim.start_worker()


@pytest.mark.parametrize("key", ["at", ("org", "at")])
@pytest.mark.parametrize("comes", ["before", "after", "never"])
@pytest.mark.parametrize(("value", "equal"), VALUES, ids=lambda it: type(it).__name__)
def test_a_wait_gets_its_event_or_times_out(monkeypatch, value, equal, comes, key):
    app, model = keyed_app(value, key)
    with Simulation(app, partitions=5) as sim:
        with monkeypatch.context() as patch:
            spell_as_released(patch)
            handle = sim.start("flow", 60 if comes == "before" else 1)
            sim.advance(10)
            if comes == "before":
                sim.emit("done", model(at=equal))
        migrate(sim)
        if comes == "after":
            sim.emit("done", model(at=equal))
        assert handle.result() == ("timed out" if comes == "never" else "woken")


@pytest.mark.parametrize("delay", [None, "1d"])
@pytest.mark.parametrize(("value", "equal"), VALUES, ids=lambda it: type(it).__name__)
def test_cancel_on_finds_its_start_although_no_type_is_declared(monkeypatch, value, equal, delay):
    app, model = keyed_app(value, lambda keyed: keyed.at)
    with Simulation(app, partitions=5, run_for="1h") as sim:
        with monkeypatch.context() as patch:
            spell_as_released(patch)
            handle = sim.start("job", model(at=value), delay=delay)
        migrate(sim)
        sim.emit("done", model(at=equal))
        sim.advance(60)
        assert sim.describe(handle).result["state"] == "cancelled"


def account(job):
    return job["account"]


@pytest.mark.parametrize("key", [None, "account", account])
def test_a_steps_throttles_keep_their_counts_and_their_queues(key):
    app, sent = App("a"), []

    @app.workflow
    async def flow(ctx, job: dict):
        limits = [Throttle(2, "1m", key), Throttle(5, "1d", key)]
        await ctx.step("send", lambda: sent.append(sim.now), throttle=limits)

    def as_released(code, row):
        if code == "w":
            assert row.what.limits[0].bucket.count("#") == 0  # the minute's

    with Simulation(app, partitions=5, start=0) as sim:
        sim.start_many(flow, [{"account": "a"}] * 5)
        sim.advance(70)
        through_format_1(sim, as_released)
        sim.start_worker()
        sim.start_many(flow, [{"account": "a"}] * 2)
        sim.run_until_idle()
    assert sent == [0, 0, 60, 60, 120, 86_400, 86_400]
