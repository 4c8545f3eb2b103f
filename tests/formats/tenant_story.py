"""Tenants' work as format 1 stored it, when ids and keys were still shared.

`format_1_tenants.json` is what this prints when release b3e4eb9's Python runs it as a script. So it
uses only names which that release has.
"""

import json
from base64 import b64encode
from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel

from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    RateLimit,
    Simulation,
    Singleton,
    Throttle,
)

PARTITIONS = 3


class Booking(BaseModel):
    begins: datetime
    price: Decimal


def make_app(**mixed):
    app = App("tenants")
    app.event("gone", key="k")
    app.external("plain")
    app.external("keyed", idempotency_key="k", concurrency=Concurrency(1, key="k"))
    app.external("booked", Booking, idempotency_key=("begins", "price"), batch=Batch(2, 60))
    app.external("debounced", debounce=Debounce(10, "k"), concurrency=Concurrency(1))
    app.external("batched", batch=Batch(9, "1h", "k"))
    app.external("mixed", batch=Batch(2, 60), idempotency_key="k", **mixed)
    app.external("single", singleton=Singleton("cancel", "k"), cancel_grace="1h")
    app.external("limited", throttle=Throttle(1, "1h", "k"), rate_limit=RateLimit(2, "1h", "k"))
    app.external("watched", cancel_on=CancelOn("gone", key="k"))

    @app.workflow(signals={"go": int})
    async def signalled(ctx, job: dict):
        return await ctx.wait_for_signal("go")

    return app


def go(sim, workflow, start_id, tenant, k="a", **how):
    return sim.start(workflow, {"k": k}, id=start_id, tenant=tenant, **how)


def before(sim):
    for workflow in ("plain", "keyed"):
        go(sim, workflow, "ended", "acme", "ended")
        sim.finish(sim.admissions()[-1].run_id, output="acme's")
        go(sim, workflow, "live", "acme", "live")
        go(sim, workflow, "nobody's", None, "nobody's")
    go(sim, "keyed", "duplicate", "acme", "live")
    for start_id, begins in (
        ("utc", "2030-05-01T09:00:00Z"),
        ("east", "2030-05-01T12:00:00+02:00"),
    ):
        sim.start("booked", Booking(begins=begins, price="9.90"), id=start_id, tenant="acme")
    go(sim, "debounced", "holder", None, "other")
    go(sim, "debounced", "earlier", "acme")
    sim.advance(11)
    go(sim, "debounced", "latest", "zen")
    go(sim, "batched", "item", "acme")
    for tenant in ("acme", "zen"):
        go(sim, "mixed", tenant, tenant, tenant)
    go(sim, "single", "holder", "acme", "held")
    go(sim, "single", "stopping", "acme")
    go(sim, "single", "heir", "zen")
    go(sim, "limited", "passed", "acme")
    go(sim, "limited", "throttled", "acme")
    go(sim, "watched", "watched", "acme", delay="1h")
    signalled = go(sim, "signalled", "signalled", "acme", delay=60)
    sim.signal(signalled, "go", 7, id="signal", tenant="acme")


if __name__ == "__main__":
    with Simulation(make_app(), partitions=PARTITIONS) as simulation:
        before(simulation)
        simulation.stop_worker()
        node = simulation._engine.node
        node.flush()
        rows = [
            [[b64encode(part).decode() for part in row] for row in sorted(each.rows.items())]
            for each in node.backings
        ]
    print(json.dumps(rows, indent=0))
