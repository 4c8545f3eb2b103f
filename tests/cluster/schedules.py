"""Schedules that are made, replaced and removed while a history runs."""

from itertools import takewhile

from tests.cluster.world import Broken
from tidegate.schemas import records as r
from tidegate.schemas.cron import slot_id, slots_after

# Slots in a history's first seconds, and then none for a year.
_STEADY = "37,39,41,44 0 12 1 1 *"
_OTHERS = ("36-44/2 0 12 1 1 *", "38,43 0 12 1 1 *", "0 0 31 2 *")


class Schedules:
    """One id is only ever sent again unchanged, so each of its slots must be started."""

    def __init__(self, cluster, traffic):
        self._world, self._traffic = cluster.world, traffic
        self._auditor, self._names = cluster.checks.auditor, cluster.blueprint.names
        self._made = {}  # ids and tenants, as keys

    def plan(self, span_ms):
        world = self._world
        if not world.chance(0.4):
            return
        steady = self._fields("steady", "t0")
        steady |= {"cron": _STEADY, "overlap": "buffer", "backfill": "all"}
        for at_ms in (0, world.pick(2000, 4000, 6000), world.between(0, span_ms)):
            self._traffic._later(at_ms, self._send, "schedule", steady)
        for _ in range(5):
            fields = self._fields(world.pick("a", "a", "b"), world.pick(None, "t1", "t2"))
            op = world.pick("schedule", "schedule", "schedule", "unschedule")
            self._traffic._later(world.between(0, span_ms // 2), self._send, op, fields)

    def _fields(self, schedule_id, tenant):
        pick, item = self._world.pick, self._traffic._item()
        item["tenant"] = tenant or "t1"
        return {
            **{"schedule_id": schedule_id, "tenant": tenant, "payload": item},
            **{"workflow": pick(*self._names), "cron": pick(*_OTHERS)},
            "overlap": pick("skip", "buffer", "cancel_other"),
            "backfill": pick("skip", "latest", "all"),
        }

    def _send(self, op, fields):
        for tenant in (fields["tenant"] or "", fields["payload"]["tenant"]):
            self._made[fields["schedule_id"], tenant] = None
        self._traffic.ask(op, **fields)

    def remove_all(self):
        for schedule_id, tenant in self._made:
            self._traffic.ask("unschedule", schedule_id=schedule_id, tenant=tenant)
        self._made.clear()

    def judge(self):
        """The auditor sees to it that no slot has two receipts."""
        ledger = self._auditor.seen(r.LedgerEntry)
        changes = [it for it in ledger if it.subject == "steady"]
        if not changes:
            return
        skips = [it.detail for it in ledger if it.subject.startswith("schedule:steady:")]
        removed = sum(it["count"] for it in skips if it.get("reason") == "unscheduled")
        settled = {it.start_id for it in self._auditor.seen(r.Receipt)}
        slots = slots_after(_STEADY, "UTC", changes[0].at)
        due = [slot_id(it, "steady") for it in _before(slots, changes[-1].at - 1000)]
        if len(lost := [it for it in due if it not in settled]) > removed:
            raise Broken(f"these slots were never started: {lost}")


def _before(slots, end_ms):
    return takewhile(lambda slot_ms: slot_ms < end_ms, slots)
