"""A start whose command is set aside as a bug is rejected, holds nothing, and can be sent again."""

import pytest

from tests.rules.rig import Rig, declare
from tidegate import Batch, CancelOn, Concurrency, Debounce, RateLimit, Singleton
from tidegate.processors.events import join
from tidegate.processors.starts import stranded
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.topology.engine.quarantine import CallGuard

EVERY_CONTROL = {
    "cancel_on": CancelOn("gone", key="k"),
    "debounce": Debounce(1, key="k"),
    "idempotency_key": "id",
    "batch": Batch(5, 1, key="k"),
    "rate_limit": RateLimit(5, 1, key="k"),
    "singleton": Singleton("skip", key="k"),
    "concurrency": Concurrency(1, key="k"),
}
KINDS = [
    *(c.Arrive, c.ClaimId, c.IdClaimed, c.Subscribe, c.Subscribed, c.OpenGate, c.DelayOver),
    *(c.Claim, c.Claimed, c.BurstDue, c.BatchDue, c.CheckRate, c.RateChecked, c.DrainHeld),
    *(c.TakeSingleton, c.SingletonTaken, c.AskPermit, c.PermitGranted),
]


def plant(monkeypatch, meets_bug, times):
    """Set aside the first so many commands that meet a bug. Gives the list of them."""
    skipped = []

    def guard(turn, command):
        skips = meets_bug(command) and len(skipped) < times
        skipped.extend([command] * skips)
        CallGuard({0: "planted"} if skips else {})(turn, command)

    monkeypatch.setattr(Turn, "guard", property(lambda _: guard, lambda *_: None), raising=False)
    return skipped


@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_start_is_rejected_wherever_its_command_is_set_aside(monkeypatch, kind, partitions):
    skipped = plant(monkeypatch, lambda command: type(command) is kind, 1)
    app = declare(settings={"keep_runs": 100}, **EVERY_CONTROL)
    with Rig(app, partitions=partitions) as sim:
        sim.auditor.check = lambda **_: None  # it takes only invalid starts for rejected ones
        sim.pause("w")
        handle = sim.go("a", delay=1)
        sim.at(5).unpause("w")
        sim.at(10)

        assert skipped and sim.receipt("a").status == "rejected"
        assert sim.describe(handle).result["reason"] == stranded.REASON
        (letter,) = sim.records("dead-letters")
        sim._engine.feed("starts", None, letter.value)
        sim.at(20)
        assert [each.status for each in sim.receipts()] == ["rejected", "admitted"]
        assert sim.at(10**6).leftovers() == []


@pytest.mark.parametrize(
    ("kind", "times", "partitions"),
    [(c.OfferMore, 1, 1), (c.OfferMore, 1, 5), (c.OfferMore, 2, 5), (c.Relay, 1, 5)],
)
def test_an_events_backlog_goes_on_when_its_command_is_set_aside(
    monkeypatch, kind, times, partitions
):
    monkeypatch.setattr(join, "_MOST_OFFERS", 2)
    skipped = plant(monkeypatch, lambda command: type(command) is kind, times)
    app = declare(settings={"keep_runs": 100}, cancel_on=CancelOn("gone", key="k"))
    with Rig(app, partitions=partitions) as sim:
        sim.auditor.instant = False
        sim.go(*"abcdefgh", delay=100)
        sim.emit("gone", {"k": "a"})
        # The step is tried alone, and given up only if that too meets the bug.
        assert (len(skipped), len(sim.at(1).fates())) == (times, 8 if times == 1 else 2)
        sim.emit("gone", {"k": "a"})
        assert [status for status, _ in sim.at(2).fates().values()] == ["cancelled"] * 8
        assert sim.at(10**6).leftovers() == []
