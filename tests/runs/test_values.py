"""Values arrive as they were given, by every way in and out, also on a replay."""

import json
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from tests.runs.support import failure
from tidegate import App, Batch, InvalidInput, RunFailed, Schedule, Simulation
from tidegate.schemas.sealing import new_key


class Shipped(BaseModel):
    parcel: str


class Returned(BaseModel):
    parcel: str


class Scan(BaseModel):
    events: list[Shipped | Returned]
    urgent: bool = Field(False, validation_alias="isUrgent")
    label: bytes
    weight: float | None
    token: SecretStr


SCAN = Scan(
    events=[Returned(parcel="a"), Shipped(parcel="a")],
    isUrgent=True,
    label=b"\x80",
    weight=-math.inf,
    token="hunter2",
)


class Line(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    grams: int = 0

    @field_validator("grams")
    @classmethod
    def from_kilos(cls, kilos):
        return 1000 * kilos


class Basket(BaseModel):
    lines: list[Line]


def test_a_value_arrives_equal_by_every_way(app, simulate):
    scanned, seen = app.event("scanned", Scan), []

    def again(scan) -> Scan:
        return scan

    @app.workflow
    async def child(ctx, scan: Scan) -> Scan:
        return scan

    @app.workflow(signals={"s": Scan}, updates={"u": Scan})
    async def flow(ctx, scan: Scan) -> Scan:
        found = [scan, await ctx.step("typed", again, scan)]
        found.append(await ctx.step("given", lambda: scan, result_type=Scan))
        found.append(await (await ctx.start_child("child", child, scan)).result())
        found.append(await ctx.wait_for_signal("s"))
        found.append(await ctx.wait_for_update("u", again))
        found.append(await ctx.wait_for_event(scanned))
        seen.append(found)
        await ctx.sleep("replay", "1h")
        return scan

    sim = simulate(app)
    handle = sim.start(flow, SCAN)
    sim.signal(sim.describe(handle).result["run_id"], "s", SCAN)
    sim.update(handle, "u", SCAN)
    sim.emit(scanned, SCAN)
    assert handle.result() == SCAN
    assert seen == [[SCAN] * 7] * 2


def test_a_schedule_and_a_failure_handler_get_the_value(app, simulate):
    seen = []

    @app.workflow
    async def handler(ctx, report: dict) -> None:
        seen.append(report["payload"]["label"])

    @app.workflow(schedule=Schedule("0 * * * *", payload=SCAN), on_failure=handler)
    async def flow(ctx, scan: Scan) -> None:
        seen.append(scan)
        raise RuntimeError

    simulate(app).advance("61m")
    assert seen == [SCAN, b"\x80"]


def test_defaults_in_another_producers_json_are_made_once(app, simulate):
    filled, seen = app.event("filled", Basket), []

    @app.workflow(signals={"s": Basket}, updates={"u": Basket})
    async def flow(ctx, basket: Basket) -> None:
        found = [basket, await ctx.wait_for_signal("s"), await ctx.wait_for_event(filled)]
        await ctx.wait_for_update("u", lambda it: None)
        seen.append(found)
        await ctx.sleep("replay", "1h")

    sim, payload = simulate(app), {"lines": [{"grams": 2}]}
    target = {"workflow": "flow", "start_id": "a", "payload": payload}
    sim.send("starts", {"workflow": "flow", "id": "a", "payload": payload})
    sim.send("controls", {"op": "signal", "name": "s", **target})
    sim.send("events", {"name": "filled", "payload": payload})
    sim.send("controls", {"op": "update", "name": "u", **target})
    sim.handle(flow, "a").result()
    assert seen[0] == seen[1]
    assert [each.lines[0].grams for each in seen[0]] == [2000] * 3
    assert sim.admissions()[0].payload == {
        "lines": [{"grams": 2, "id": str(seen[0][0].lines[0].id)}]
    }


def test_what_would_change_is_refused_by_field_name_wherever_it_is_written(app, simulate):
    basket, words = Basket(lines=[Line(grams=2)]), "field 'lines.0.grams'"
    filled = app.event("filled", Basket)

    @app.workflow(signals={"s": Basket})
    async def flow(ctx, _: Basket) -> Basket:
        return basket

    sim = simulate(app)
    handle = sim.start(flow, {"lines": []})
    assert words in failure(handle).error_message
    for send in (
        lambda: sim.start(flow, basket),
        lambda: sim.emit(filled, basket),
        lambda: sim.signal(handle, "s", basket),
    ):
        with pytest.raises(InvalidInput, match=words):
            send()


def test_a_message_is_typed_by_its_workflow_or_else_by_its_name(app, simulate):
    class Stamped(BaseModel):
        at: datetime

    async def body(ctx):
        return type(await ctx.wait_for_signal("s")).__name__

    app.workflow("one", signals={"s": Shipped | Returned})(body)
    app.workflow("two", signals={"s": Returned})(body)
    sim = simulate(app)
    handle = sim.start("one")
    run_id = sim.describe(handle).result["run_id"]
    assert sim.signal(handle, "s", Stamped(at=datetime.now(UTC))).status == "rejected"
    assert sim.signal(run_id, "s", {"parcel": 1}).status == "rejected"
    with pytest.raises(InvalidInput, match="different types in different workflows"):
        sim.signal(run_id, "s", Returned(parcel="a"))
    sim.signal(run_id, "s", Returned(parcel="a"), workflow="one")
    assert handle.result() == "Returned"


def test_a_messages_target_is_spelt_as_for_any_op(app, simulate):
    @app.workflow(signals={"go": str}, updates={"ask": int})
    async def flow(ctx) -> str:
        await ctx.wait_for_update("ask", lambda n: n + 1)
        return "".join([await ctx.wait_for_signal("go") for _ in range(6)])

    sim = simulate(app)
    handle = sim.start(flow, id="s")
    assert sim.update(flow, "s", "ask", 1).result == 2
    sim.signal(flow, "s", "go", "a")
    sim.signal("flow", "s", "go", payload="b")
    sim.signal("flow", "s", name="go", payload="c")
    sim.signal(flow, "go", "d", start_id="s")
    sim.signal(sim.describe(handle).result["run_id"], "go", "e")
    with pytest.raises(TypeError, match="each once"):
        sim.signal(handle, "go", "x", payload="y")
    sim.signal(target=handle, name="go", payload="f")
    assert handle.result() == "abcdef"


def test_marks_that_are_not_valid_reject_the_start(app, simulate):
    app.external("flow", Shipped | Returned | bytes)
    sim = simulate(app)
    marks = [("class", "Lost", {"parcel": "a"}), ("bytes", "", "?"), ("code", "", 1), ([], "", 1)]
    for kind, name, value in marks:
        payload = {"$tidegate": kind, "name": name, "value": value}
        sim.send("starts", json.dumps({"workflow": "flow", "payload": payload}).encode())
    assert [each.status for each in sim.receipts()] == ["rejected"] * 4
    assert "a Lost, which is not one of Shipped, Returned" in sim.receipts()[0].reason


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


def test_a_body_knows_which_fields_were_set_and_published_values_have_them_all(app, simulate):
    patched, patch, seen = app.event("patched", Patch), Patch(name="x"), []
    app.external("outside", Patch, on=[patched])

    @app.workflow(signals={"s": Patch}, updates={"u": Patch})
    async def flow(ctx, given: Patch) -> Patch:
        found = [given]
        found += [await ctx.wait_for_signal("s"), await ctx.wait_for_event(patched)]
        updated = await ctx.wait_for_update("u", lambda it: sorted(it.model_fields_set))
        seen.append([*(sorted(each.model_fields_set) for each in found), updated])
        await ctx.sleep("replay", "1h")
        return given

    sim = simulate(app)
    handle = sim.start(flow, patch)
    sim.signal(handle, "s", patch)
    sim.emit(patched, patch)
    sim.update(handle, "u", patch)
    sim.start("outside", patch)
    assert handle.result() == patch
    assert seen == [[["name"]] * 4] * 2
    whole = {"name": "x", "email": None}
    assert [it.payload for it in sim.admissions() if it.workflow == "outside"] == [whole] * 2
    assert [it.output for it in sim.outcomes() if it.workflow == "flow"] == [whole]


@dataclass(frozen=True)
class Declined(Exception):
    code: int


@pytest.mark.parametrize("error", [Declined(51), ExceptionGroup("all", [Declined(51)])])
def test_a_frozen_error_or_a_group_is_a_result(app, simulate, error):
    calls, seen = [], []

    def pay():
        calls.append(1)
        raise error

    @app.workflow
    async def flow(ctx) -> None:
        try:
            await ctx.step("pay", pay, errors=(type(error),))
        except type(error) as caught:
            seen.append(repr(caught))
        await ctx.sleep("replay", "1h")

    simulate(app).start(flow).result()
    assert (calls, seen) == ([1], [repr(error)] * 2)


@pytest.mark.parametrize("batch", [None, Batch(max_size=1, timeout="1s")])
def test_the_failure_report_of_an_encrypted_workflow_is_opened_and_sealed_whole(simulate, batch):
    app, seen = App("secret", encryption_keys=[new_key()]), []

    @app.workflow
    async def handler(ctx, report: dict) -> None:
        seen.append(report["payload"])

    async def flow(ctx, given):
        raise RuntimeError

    flow.__annotations__["given"] = list[str] if batch else str
    app.workflow(encrypt=True, on_failure=handler, **({"batch": batch} if batch else {}))(flow)
    sim = simulate(app)
    sim.start("flow", "hunter2")
    sim.advance("1m")
    assert seen == [{"items": ["hunter2"]} if batch else "hunter2"]
    assert list(sim.admissions()[1].payload) == ["$sealed"]


def test_a_result_that_looks_sealed_is_refused_when_it_is_written():
    app = App("a")

    @app.workflow
    async def flow(ctx):
        await ctx.step("forge", lambda: {"$sealed": "abc"})

    with Simulation(app) as sim, pytest.raises(RunFailed, match=r"forge.*reserved"):
        sim.start(flow).result()
