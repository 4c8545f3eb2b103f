"""With colliding ids and keys and no limit shared, a tenant sees what it would see alone."""

import re
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from tests.rules.rig import Rig
from tests.rules.scenarios import controls, one_of, seeded, waits
from tidegate import App, Reply

TENANTS = ("t", "u", None)
_RUN_ID = re.compile(r"\b[0-9a-f]{20,31}\b")
_OPS = ("cancel", "terminate", "describe", "result", "restart")
small = st.integers(0, 2)
deeds = st.one_of(
    *[st.tuples(st.just("start"), st.integers(0, 5), small, small, one_of(None, None, 2))] * 3,
    st.tuples(st.just("event"), small, small),
    st.tuples(one_of(*_OPS), one_of("start_id", "idempotency_key"), st.integers(0, 5), small),
    st.tuples(st.just("finish"), one_of("succeeded", "failed")),
    st.tuples(st.just("list"), one_of("runs", "waiting", "keys", "pauses")),
    st.tuples(one_of("pause", "unpause", "unpause", "erase")),
)
# Most deeds are done by several tenants at once, so that their ids and keys collide.
steps = st.tuples(st.lists(one_of(*TENANTS), min_size=1, max_size=3, unique=True), deeds)


def unshared(options):
    """Each limit's key includes the tenant, and so a batch's does."""
    if options["batch"]:
        options = options | {
            "batch": replace(options["batch"], key=options["batch"].key or "tenant")
        }
    kinds = options.keys() & {"concurrency", "throttle", "rate_limit"}
    return options | {it: [replace(x, key=x.key or "tenant") for x in options[it]] for it in kinds}


def app_of(options):
    app = App("drawn")
    app.event("gone", key="doc")
    app.external("handler")
    app.external("w", dict, **options)
    app.external("triggered", dict, on="gone", idempotency_key="doc")
    return app


def act(sim, number, tenant, deed):
    def ask(op, request_id=f"q{number}", **fields):
        sim.send("controls", {"op": op, "id": request_id, "tenant": tenant or "", **fields})

    match deed:
        case ("start", start_id, doc, rev, delay):
            payload = {"tenant": str(tenant), "doc": doc, "rev": rev}
            sim.start("w", payload, id=f"s{start_id}", tenant=tenant, delay=delay)
        case ("event", event_id, doc):
            sim.emit("gone", {"doc": doc}, id=f"e{event_id}", tenant=tenant)
        case (op, target, which, request_id) if op in _OPS:
            named = f"s{which}" if target == "start_id" else which % 3
            ask(op, f"{op}-{target}-{which}-{request_id}", workflow="w", **{target: named})
        case ("finish", status):
            ended = {(it.run_id, it.generation) for it in sim.outcomes()}
            own = [it for it in sim.admissions() if (it.workflow, it.tenant) == ("w", tenant)]
            for it in [it for it in own if (it.run_id, it.generation) not in ended][:1]:
                report = {"run_id": it.run_id, "generation": it.generation, "status": status}
                ask("finish", **report, output=f"of {tenant}")
        case ("list", kind) if tenant:  # with no tenant, these are about everybody
            ask("list", kind=kind)
        case ("pause" | "unpause" as op,) if tenant:
            ask(op, workflow="w")
        case ("erase",) if tenant:
            ask("erase")


def seen_by(tenant, options, script, partitions, *, alone):
    """Its records in order, with each run's id replaced by its number among them."""
    with Rig(app_of(options), runs=7, partitions=partitions) as sim:
        for number, (doers, deed) in enumerate(script):
            if doers == "wait":
                sim.advance(deed)
                continue
            for doer in doers:
                reaches_it = deed[0] in ("event", "erase") and None in (doer, tenant)
                if not alone or doer == tenant or reaches_it:
                    act(sim, number, doer, deed)
        sim.advance("1h")
        own = [it for it in sim.records() if getattr(it, "tenant", "nobody") == tenant]
    numbers = {}
    return [
        _RUN_ID.sub(lambda it: str(numbers.setdefault(it[0], len(numbers))), _text(record))
        for record in own
    ]


def _text(record):
    """Without the address that the id of a failure report holds, or an order within a page.

    Runs of one millisecond are listed in no particular order.
    """
    if isinstance(record, Reply) and "items" in (record.result or {}):
        record.result["items"].sort(key=lambda it: _RUN_ID.sub("", repr(it)))
    return re.sub(r"failure:[0-9a-f]{32,}", "failure:", repr(record))


@seeded(25)
@given(
    controls([]).map(unshared),
    st.lists(st.one_of(steps, steps.map(tuple), waits), min_size=12, max_size=30),
    st.integers(1, 5),
)
def test_each_tenant_gets_the_records_that_it_would_get_alone(options, script, partitions):
    for tenant in TENANTS:
        together, alone = (
            seen_by(tenant, options, script, partitions, alone=each) for each in (False, True)
        )
        assert together == alone
