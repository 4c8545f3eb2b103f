"""A tenant is a namespace: its ids, keys, batches and events are its own, and limits are not."""

from uuid import UUID

import pytest
from pydantic import BaseModel

from tests.rules.rig import Rig, declare
from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    DeclarationError,
    EventExpired,
    InvalidInput,
    NotAdmitted,
    RateLimit,
    RunFailed,
    Simulation,
    Singleton,
    Throttle,
)

TENANTS = ("acme", "zen", None)
HOMES = [{}, {"concurrency": Concurrency(9, key="k")}, {"idempotency_key": "k"}]


def statuses(sim):
    return {(it.tenant, it.start_id): it.status for it in sim.receipts()}


@pytest.mark.parametrize("controls", HOMES)
def test_each_tenant_has_its_own_ids_and_gets_its_own_result(controls):
    with Rig(declare(**controls), runs=None) as sim:
        handles = {tenant: sim.go("s", "s", tenant=tenant) for tenant in TENANTS}
        assert [it.tenant for it in sim.receipts()] == list(TENANTS)
        for run in sim.admissions():
            sim.finish(run.run_id, output=f"of {run.tenant}")
        for tenant, handle in handles.items():
            assert (handle.tenant, handle.result()) == (tenant, f"of {tenant}")
            assert sim.handle("w", "s", tenant=tenant or "").result() == f"of {tenant}"


@pytest.mark.parametrize("key", ["k", None])
@pytest.mark.parametrize(
    ("control", "first", "second"),
    [
        (lambda key: {"idempotency_key": "k"}, "admitted", "duplicate"),
        (lambda key: {"debounce": Debounce(5, key)}, "superseded", "admitted"),
        (lambda key: {"singleton": Singleton("skip", key)}, "admitted", "skipped"),
    ],
)
def test_collapsing_controls_act_within_a_tenant(control, first, second, key):
    with Rig(declare(**control(key)), runs=60) as sim:
        for start_id in "12":
            for tenant in TENANTS:
                sim.go(start_id, tenant=tenant)
        expected = {(t, n): it for t in TENANTS for n, it in (("1", first), ("2", second))}
        assert statuses(sim.drain()) == expected


@pytest.mark.parametrize("key", ["k", None])
def test_a_batch_holds_one_tenants_items(key):
    with Rig(declare(batch=Batch(10, 5, key))) as sim:
        for tenant in TENANTS * 2:
            sim.go(f"{tenant}-{len(sim.auditor.starts) // 3}", tenant=tenant)
        found = sorted(ids for ids, _ in sim.drain().batches())
        assert found == [[f"{tenant}-0", f"{tenant}-1"] for tenant in (None, "acme", "zen")]


@pytest.mark.parametrize(
    ("controls", "second"),
    [
        ({"concurrency": Concurrency(1, "k")}, ("admitted", 10)),
        ({"throttle": Throttle(1, 60, "k")}, ("admitted", 60)),
        ({"rate_limit": RateLimit(1, 60, "k")}, ("dropped", 0)),
    ],
)
def test_limits_follow_only_their_keys(controls, second):
    with Rig(declare(**controls), runs=10) as sim:
        sim.go("a", tenant="acme")
        sim.go("z", tenant="zen")
        assert sim.drain().fates() == {"a": ("admitted", 0), "z": second}


@pytest.mark.parametrize("target", [{"start_id": "s"}, {"idempotency_key": "a"}])
@pytest.mark.parametrize("other", ["zen", None])
def test_a_target_with_no_tenant_finds_the_only_one_or_is_ambiguous(target, other):
    with Rig(declare(idempotency_key="k"), runs=60) as sim:
        sim.go("s", tenant="acme")
        assert sim.describe("w", **target).result["tenant"] == "acme"
        assert sim.cancel("w", tenant=other or "", **target).status == "not_found"
        sim.go("s", tenant=other)
        reply = sim.cancel("w", **target)
        assert (reply.status, "ambiguous" in reply.reason) == ("rejected", True)
        with pytest.raises(InvalidInput, match="ambiguous"):
            sim.handle("w", "s").result()
        assert sim.cancel("w", tenant=other or "", **target).status == "confirmed"
        assert [it.tenant for it in sim.outcomes()] == [other]


def test_a_handle_cannot_be_given_another_tenant_and_an_empty_one_is_only_for_finding():
    with Rig(declare()) as sim:
        with pytest.raises(InvalidInput, match="not one of tenant 'zen'"):
            sim.cancel(sim.go("s", tenant="acme"), tenant="zen")
        assert sim.pause("w", tenant="").status == "rejected"
        with pytest.raises(InvalidInput, match="tenant must be text"):
            sim.go("s", tenant="")


def test_a_list_has_one_tenants_work_or_that_of_none_and_the_keys_at_which_it_waits():
    with Rig(declare(concurrency=Concurrency(1, "k")), runs=60) as sim:
        for tenant in ("holder", *TENANTS):
            sim.go("s", tenant=tenant)
        for tenant in TENANTS:
            waiting, keys = (sim.list(it, tenant=tenant or "").result for it in ("waiting", "keys"))
            assert [it["tenant"] for it in waiting["items"]] == [tenant]
            assert [it["key"] for it in keys["items"]] == ["a"]
        assert sim.list("keys", tenant="holder").result["items"] == []


@pytest.mark.parametrize("name", ["[EU] Acme", '["a"]', " é ", "a,b"])
def test_a_tenant_from_a_payload_is_its_very_text(name):
    with Rig(declare(tenant="org"), runs=60) as sim:
        assert sim.start("w", {"org": name}, tenant=name).tenant == name
        assert sim.erase(name).result["terminated"] == 1


class Job(BaseModel):
    org: UUID
    pages: int = 1


def test_a_rejected_start_is_its_payloads_tenants_however_a_uuid_is_spelt():
    org = str(UUID(int=0xABC))
    with Simulation(declare(Job, tenant="org")) as sim:
        assert sim.start("w", {"org": org.upper()}, tenant=org.upper()).tenant == org
        payload = {"org": org.upper(), "pages": "many"}
        sim.send("starts", {"workflow": "w", "id": "bad", "payload": payload})
        with pytest.raises(NotAdmitted, match="pages"):
            sim.handle("w", "bad", tenant=org).result(60)


@pytest.mark.parametrize(
    ("payload", "words"),
    [({"org": "zen", "k": 1}, "sent for tenant 'acme'"), ({"org": "acme"}, "null")],
)
def test_a_run_is_told_if_its_event_could_only_be_a_dead_letter(payload, words):
    app = App("a")
    app.event("e", dict, key="k", tenant="org")

    @app.workflow
    async def flow(ctx):
        await ctx.emit("tell", "e", payload)

    with Simulation(app) as sim, pytest.raises(RunFailed, match=f"InvalidStep.*{words}"):
        sim.start(flow, tenant="acme").result()


def test_request_ids_are_per_tenant():
    with Rig(declare(), runs=60) as sim:
        for tenant in TENANTS:
            sim.go("s", tenant=tenant)
        for tenant in TENANTS * 2:
            reply = sim.cancel("w", "s", id="q", tenant=tenant or "")
            assert (reply.status, reply.tenant) == ("confirmed", tenant)
        assert [it.tenant for it in sim.outcomes()] == list(TENANTS)


def test_the_tenant_can_come_from_the_payload_and_a_record_may_not_contradict_it():
    app = App("a")
    app.external(
        "w", dict, tenant="org.id", batch=Batch(1, 1), concurrency=Concurrency(1, "org.id")
    )
    app.event("e", dict, tenant=lambda it: it["org"]["id"])
    with Simulation(app, run_for=0) as sim:
        assert sim.start("w", {"org": {"id": 42}}).tenant == "42"
        sim.send("starts", {"workflow": "w", "payload": {"org": {"id": "acme"}}})
        assert [it.tenant for it in sim.admissions()] == ["42", "acme"]
        wrong = {"payload": {"org": {"id": "acme"}}, "tenant": "zen"}
        for send, name in ((sim.start, "w"), (sim.emit, "e")):
            with pytest.raises(InvalidInput, match=r"sent for tenant 'zen'.*is 'acme'"):
                send(name, **wrong)
        sim.send("starts", {"workflow": "w", **wrong})
        sim.send("events", {"name": "e", **wrong})
        for org in ({}, {"id": ""}):
            sim.send("starts", {"workflow": "w", "payload": {"org": org}})
        assert [it.status for it in sim.receipts()[2:]] == ["rejected"] * 3
        assert len(sim.records("dead-letters")) == 4
    with pytest.raises(DeclarationError, match="tenant must be one field path"):
        app.external("v", dict, tenant=("a", "b"))


@pytest.mark.parametrize("entry", [{"key": "k"}, {"match": lambda event, payload: True}])
@pytest.mark.parametrize(("sender", "spared"), [("acme", {"zen"}), (None, set())])
def test_an_event_cancels_its_tenants_work_and_that_of_none(entry, sender, spared):
    with Rig(declare(cancel_on=CancelOn("gone", **entry)), runs=60) as sim:
        for tenant in TENANTS:
            sim.go("s", tenant=tenant)
        sim.emit("gone", {"k": "a"}, tenant=sender)
        assert {it.tenant for it in sim.drain().outcomes() if it.status == "succeeded"} == spared


def test_event_ids_are_per_tenant_and_starts_get_their_events_tenant():
    with Rig(declare(on="gone")) as sim:
        for tenant in TENANTS * 2:
            sim.emit("gone", {"k": "a"}, id="e", tenant=tenant)
        assert [it.tenant for it in sim.admissions()] == list(TENANTS)


def waiting_app(nap):
    app = App("a")
    app.event("paid", dict, key="k", keep=10)

    @app.workflow
    async def flow(ctx):
        await ctx.sleep("nap", nap)
        try:
            return (await ctx.wait_for_event("paid", key="a", timeout=5))["by"]
        except TimeoutError:
            return "nobody"

    return app


def test_a_wait_takes_no_other_tenants_event():
    with Simulation(waiting_app(1)) as sim:
        handles = [sim.start("flow", tenant=tenant) for tenant in ("acme", "zen", "idle", None)]
        for tenant in ("zen", "acme"):
            sim.emit("paid", {"k": "a", "by": tenant}, id="same", tenant=tenant)
        assert [each.result() for each in handles] == ["acme", "zen", "nobody", "zen"]


def test_another_tenants_expired_event_fails_no_wait():
    with Simulation(waiting_app(60)) as sim:
        own, other, nobodys = (sim.start("flow", tenant=tenant) for tenant in TENANTS)
        sim.emit("paid", {"k": "a"}, tenant="acme")
        assert other.result() == "nobody"
        for handle in (own, nobodys):
            with pytest.raises(RunFailed, match=EventExpired.__name__):
                handle.result()


def test_children_carry_the_tenant_or_read_it_and_end_with_their_parent():
    app = App("a")
    app.external("child", dict, tenant="org")

    @app.workflow
    async def parent(ctx, orgs: list[str]):
        for org in orgs:
            await ctx.start_child(org, "child", {"org": org})
        await ctx.sleep("nap", 5)

    with Simulation(app, run_for=60) as sim:
        sim.start(parent, ["acme", "zen"]).result()
        sim.start(parent, ["acme", "zen"], tenant="acme").result()
        ended = sorted((it.tenant, it.status) for it in sim.outcomes() if it.workflow == "child")
        assert ended == [("acme", "cancelled")] * 2 + [("zen", "cancelled")]
        assert [it.tenant for it in sim.receipts() if it.status == "rejected"] == ["acme"]
