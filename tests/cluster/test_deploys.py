"""Nodes with different declarations that come and go, each order of events staged on its own."""

import pytest

from tests.cluster.stage import staged
from tests.cluster.workers import Worker
from tidegate import App, Concurrency
from tidegate.schemas import records as r

KEY = "A" * 43


def old_code(**options):
    app = App("sim", abandon_after="1m", **options)
    app.external("job", int)
    return app


def new_code(**options):
    app = App("sim", abandon_after="1m", **options)
    app.external("job", int, concurrency=Concurrency(1))
    app.external("added", str, on=app.event("made", str))

    @app.workflow
    async def parent(ctx):
        await ctx.sleep("until the new node has gone", 5)
        await ctx.start_child("c", "added", "x", on_parent_close="abandon")

    return app


stage = pytest.fixture(params=range(3))(staged)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_old_code_that_joins_for_five_seconds_governs_no_longer(stage, how):
    stage.node(new_code())
    visitor = stage.node(old_code())
    assert stage.governing() == {old_code().catalog.fingerprint}
    stage.start("added", "x")
    assert stage.statuses("added") == []
    stage.end(visitor, how)
    stage.start("job", *range(20))
    assert stage.statuses("job") == stage.statuses("added") == ["admitted"]


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_what_only_new_code_declares_waits_while_its_only_node_is_away(stage, how):
    stage.node(old_code())
    new = stage.node(new_code())
    stage.cluster.workers.append(Worker(stage.cluster, new_code()))
    stage.start("parent", None)
    stage.end(new, how)
    assert stage.governing() == {old_code().catalog.fingerprint}
    stage.start("job", 1, 2)
    stage.start("added", "a", "b", "c")
    stage.send("events", {"name": "made", "payload": "d"})
    stage.start("misspelt", 1)
    assert (stage.statuses("job"), stage.statuses("added")) == (["admitted"] * 2, [])
    assert stage.statuses("misspelt") == ["rejected"]

    stage.node(new_code(), new.disk)
    stage.world.run_for(10_000)
    assert stage.statuses("added") == ["admitted"] * 5
    assert sum(type(it) is r.DeadLetter for it in stage.records) == 1


def test_a_start_whose_code_never_returns_is_rejected_in_the_end(stage):
    old = stage.node(old_code())
    stage.end(stage.node(new_code()))
    stage.start("added", "a")
    stage.end(old)
    stage.node(old_code(), old.disk)
    stage.start("added", "b")
    assert stage.statuses("added") == []
    stage.world.run_for(50_000)
    stage.start("added", "c")
    assert stage.statuses("added") == ["rejected"] * 3
    assert sum(type(it) is r.DeadLetter for it in stage.records) == 3
    assert not any(meta.counts for meta in stage.cluster.checks.metas())


def test_a_start_that_waits_is_sealed_and_goes_with_its_tenant(stage):
    stage.node(old_code(encryption_keys=[KEY]))
    stage.end(stage.node(new_code(encryption_keys=[KEY])))
    starts = [{"workflow": "added", "payload": "a secret", "tenant": it} for it in "ab"]
    stage.send("starts", *starts)
    assert not any(
        b"secret" in row for it in stage.cluster.checks.state for row in it.rows.values()
    )
    stage.send("controls", {"op": "erase", "tenant": "a"})
    stage.node(new_code(encryption_keys=[KEY]))
    stage.world.run_for(5000)
    assert stage.statuses("added") == ["cancelled", "admitted"]


def test_an_outage_of_kafka_does_not_hand_the_app_to_old_code(stage):
    old, new = stage.node(old_code()), stage.node(new_code())
    stamp_ms = old.engine.presence.governance.plan_stamp_ms
    stage.world.now_ms += 12_000
    new.traps["poll"] = lambda node, _point: node.freeze(3000)  # so old code is heard first
    stage.world.run_for(20_000)
    assert old.engine.presence.governance.plan_stamp_ms == stamp_ms
    assert stage.governing() == {new_code().catalog.fingerprint}


def test_a_newer_node_that_was_frozen_governs_again(stage):
    stage.node(old_code())
    meanwhile = []
    stage.node(new_code()).traps["poll"] = lambda node, _point: node.freeze(25_000)
    stage.world.after(22_000, lambda: meanwhile.extend(stage.governing()))
    stage.world.run_for(2000)
    stage.world.run_for(15_000)
    assert old_code().catalog.fingerprint in meanwhile
    assert stage.governing() == {new_code().catalog.fingerprint}
