import time

from tidegate.schemas.stored import dump
from tidegate.schemas.tasks import WorkerInfo
from tidegate.topology.roster import LEASE_MS, SILENCE_MS, Goodbye, Roster, WorkerBeat
from tidegate.worker.lease import Lease

T = 1_000_000


def beat(worker):
    return dump(WorkerBeat(WorkerInfo(worker, 1, {}), "host"))


def test_a_worker_that_falls_silent_among_others_has_crashed_and_never_comes_back():
    roster = Roster()
    roster.read(beat("a"), T)
    for at_ms in range(T, T + SILENCE_MS + 1, 1000):
        roster.read(beat("b"), at_ms)
    assert set(roster.workers) == {"a", "b"}
    roster.read(beat("a"), T + SILENCE_MS + 1)
    assert set(roster.workers) == {"b"}
    assert roster.crashed("a")


def test_neither_a_goodbye_nor_an_outage_is_a_crash():
    roster = Roster()
    for value in (beat("a"), beat("b"), dump(Goodbye("a"))):
        roster.read(value, T)
    roster.read(beat("c"), T + 60_000)
    assert set(roster.workers) == {"c"}
    assert not roster.crashed("a") and not roster.crashed("b")


def test_a_late_acknowledgement_does_not_bring_a_lease_back(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    lease = Lease()
    now[0] = 4
    lease.renew(sent_at=2)
    now[0] = 1.9 + LEASE_MS / 1000
    assert lease.alive()
    now[0] += 0.2
    lease.renew(sent_at=now[0])
    assert not lease.alive()
