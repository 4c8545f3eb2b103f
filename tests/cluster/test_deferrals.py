"""A start that waits for code in mid-deploy can be found and stopped, and keeps its place."""

import msgspec
import pytest
from pydantic import BaseModel

from tests.cluster.stage import staged
from tests.cluster.workers import Worker
from tidegate import App, Concurrency
from tidegate.schemas import records as r
from tidegate.topology.ports import BY_KEY

stage = pytest.fixture(params=[1, 2])(staged)


class Order(BaseModel):
    org: str = "a"
    n: int = 0


def old_code():
    app = App("sim", abandon_after="5m")
    app.external("job", int)
    return app


def new_code():
    app = old_code()
    placed = app.event("placed", Order, tenant="org")
    options = {"concurrency": Concurrency(1000, key="org"), "idempotency_key": "n"}
    app.external("added", Order, tenant=lambda order: order.org, on=placed, **options)

    @app.workflow(signals={"go": int})
    async def waiter(ctx):
        return await ctx.wait_for_signal("go")

    @app.workflow
    async def parent(ctx, awaits: bool):
        await ctx.sleep("until the new node has gone", 5)
        child = await ctx.start_child("c", "added", Order())
        await (child.result() if awaits else ctx.sleep("nap", 5))

    return app


def roll_back(stage):
    """Old code governs, and has heard of the new."""
    stage.node(old_code())
    stage.end(stage.node(new_code()))


def roll_forward(stage):
    stage.node(new_code())
    stage.settle()


def start(start_id, n=0, org="a", **fields):
    return {"workflow": "added", "id": start_id, "payload": {"org": org, "n": n}, **fields}


def ask(stage, op, start_id=None, workflow="added", **fields):
    """Gives the request's id."""
    request = {"op": op, "id": f"q{stage.world.now_ms}", "workflow": workflow, **fields}
    stage.send("controls", request | {"start_id": start_id})
    return request["id"]


@pytest.mark.parametrize("tenant", [None, "a"])
def test_a_deferred_start_is_described_and_cancelled(stage, tenant):
    roll_back(stage)
    stage.send("starts", *(start(it, ord(it), tenant="a") for it in "xxy"))
    found = stage.reply(ask(stage, "describe", "x", tenant=tenant)).result
    assert (found["state"], found["waiting_for"]["control"]) == ("waiting", "deploy")
    listed = stage.reply(ask(stage, "list", kind="waiting", status="deploy", tenant=tenant)).result
    assert {each["start_id"] for each in listed["items"]} == {"x", "y"}
    assert stage.reply(ask(stage, "cancel", "x", tenant="b")).status == "not_found"
    awaited = ask(stage, "result", "x", tenant=tenant)

    assert stage.reply(ask(stage, "cancel", "x", tenant=tenant)).status == "confirmed"
    assert stage.reply(awaited).result["status"] == "cancelled"
    assert stage.reply(ask(stage, "describe", "x")).result["state"] == "cancelled"
    roll_forward(stage)
    assert stage.fates() == [("x", "cancelled"), ("y", "admitted")]
    assert not any("deploy" in it for meta in stage.cluster.checks.metas() for it in meta.counts)


def test_requests_that_need_the_code_wait_with_their_start(stage):
    roll_back(stage)
    stage.send("starts", start("x"), start("y", 1), {"workflow": "waiter", "id": "w"})
    asked = [
        ask(stage, "cancel", "x", tenant="a"),  # only the payload says whose it is
        ask(stage, "cancel", "y", tenant="b"),
        ask(stage, "signal", "w", "waiter", name="go", payload=7),
        ask(stage, "result", "w", "waiter"),
    ]
    by_key = stage.reply(ask(stage, "cancel", idempotency_key=1))
    assert by_key.status == "rejected" and "by its id" in by_key.reason
    stage.cluster.workers.append(Worker(stage.cluster, new_code()))
    roll_forward(stage)
    statuses = [stage.reply(each).status for each in asked]
    assert statuses == ["confirmed", "not_found", "confirmed", "confirmed"]
    assert stage.reply(asked[-1]).result["output"] == 7
    assert dict(stage.fates()) == {"x": "cancelled", "y": "admitted", "w": "admitted"}


def test_a_deferred_child_is_cancelled_with_its_parent(stage):
    stage.node(old_code())
    new = stage.node(new_code())
    stage.cluster.workers.append(Worker(stage.cluster, new_code()))
    stage.send("starts", {"workflow": "parent", "id": "p", "payload": True})
    stage.end(new)
    stage.world.run_for(5000)
    ask(stage, "terminate", "p", "parent")
    roll_forward(stage)
    assert stage.statuses("added") == ["cancelled"]


def test_erase_stops_deferred_input_whose_tenant_only_the_payload_names(stage):
    roll_back(stage)
    stage.send("starts", start("x"), start("y", org="b"))
    stage.send("events", {"name": "placed", "payload": {"org": "a", "n": 5}})
    stage.send("controls", {"op": "erase", "tenant": "a"})
    stage.send("starts", start("later", 1))
    roll_forward(stage)
    admitted = {name for name, status in stage.fates() if status == "admitted"}
    assert admitted == {"y", "later"} and stage.statuses("added").count("cancelled") == 2
    assert stage.reply(ask(stage, "describe", "x")).status == "not_found"
    assert not any(b"placed" in key for it in stage.cluster.checks.state for key in it.rows)


def send_steadily(stage, values, topic="starts"):
    for number, value in enumerate(values):
        data, append = msgspec.json.encode(value), stage.cluster.kafka.append
        stage.world.after(100 * number, append, topic, BY_KEY, b"key", data)


def test_later_starts_do_not_overtake_deferred_ones(stage):
    roll_back(stage)
    send_steadily(stage, [start(str(n), n) for n in range(60)])
    stage.world.run_for(2000)
    roll_forward(stage)
    assert stage.fates() == [(str(n), "admitted") for n in range(60)]


def test_no_cancel_misses_a_start_that_is_on_its_way_back(stage):
    roll_back(stage)
    stage.send("starts", *(start(str(n), n, tenant="a") for n in range(40)))
    cancel = {"op": "cancel", "workflow": "added"}
    send_steadily(
        stage, [cancel | {"id": f"q{n}", "start_id": str(n)} for n in range(40)], "controls"
    )
    roll_forward(stage)
    replies = [it.status for it in stage.records if type(it) is r.Reply]
    assert replies == ["confirmed"] * 40 and len(stage.fates()) == 40
