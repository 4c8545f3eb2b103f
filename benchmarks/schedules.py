"""100,000 schedules, one for each tenant, fire on one minute while another workflow is started."""

import asyncio
import time
from datetime import UTC, datetime

from benchmarks import app
from benchmarks.floods import from_instant
from benchmarks.peers import common
from benchmarks.rig import CHUNK, rig
from tidegate import AsyncClient, Schedule

COUNT = 100_000
_LEAD_S = 100  # at least, from the first request until the slot


def measure():
    with rig() as on:
        on.touch_every_partition()
        began = time.time()
        due = (began + _LEAD_S) // 60 * 60 + 60
        slot = datetime.fromtimestamp(due, UTC)
        asyncio.run(_make(on, Schedule(f"{slot.minute} {slot.hour} * * *", payload=0)))
        made_per_s = COUNT / (time.time() - began)
        reports = []

        def is_over():
            reports.extend(it for it in on.outcomes_so_far() if it.workflow == app.digest.name)
            common.require(time.time() < due + 900, f"only {len(reports):,} schedules have fired")
            return len(reports) >= COUNT

        on.outcomes_so_far()
        figures = from_instant(due, on, is_over)
        common.require(not on.count(workflow=app.digest.name) and is_over(), "runs are left")
        common.require(len({it.tenant for it in reports}) == len(reports), "one has fired twice")
        common.require(all(it.status == "succeeded" for it in reports), "a run failed")
        return figures | {"made_per_s": made_per_s, "node_mb": on.peak_megabytes("node")}


async def _make(on, schedule):
    async with AsyncClient(app.app, on.broker.address) as client:
        for first in range(0, COUNT, CHUNK):
            tenants = [f"t{n}" for n in range(first, first + CHUNK)]
            sent = [
                client.schedule(f"daily-{it}", app.digest, schedule, tenant=it, timeout=_LEAD_S)
                for it in tenants
            ]
            replies = await asyncio.gather(*sent)
            common.require(all(it.status == "confirmed" for it in replies), "one was refused")
