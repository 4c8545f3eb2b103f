import time

import pytest

from tidegate import ConfigError
from tidegate.schemas.stored import dump
from tidegate.schemas.tasks import LEASE_MS, WorkerInfo
from tidegate.topology.roster import LEASE_MARGIN_MS, Goodbye, Roster, WorkerBeat
from tidegate.worker.lease import Lease, check_lease

T = 1_000_000


def info(worker, lease_ms=LEASE_MS):
    return WorkerInfo(worker, 1, {}, lease_ms=lease_ms)


def beat(*about):
    return dump(WorkerBeat(info(*about), "host"))


@pytest.fixture
def now(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize("lease_ms", [1000, LEASE_MS, 300_000])
def test_a_worker_that_falls_silent_among_others_has_crashed_and_never_comes_back(lease_ms):
    roster, silence_ms = Roster(), lease_ms + LEASE_MARGIN_MS
    roster.read(beat("a", lease_ms), T)
    for at_ms in range(T, T + silence_ms + 1, 1000):
        roster.read(beat("b"), at_ms)
    assert set(roster.workers) == {"a", "b"}
    roster.read(beat("a", lease_ms), T + silence_ms + 1)
    assert set(roster.workers) == {"b"}
    assert roster.crashed("a")


def test_neither_a_goodbye_nor_an_outage_is_a_crash():
    roster = Roster()
    for value in (beat("a"), beat("b"), dump(Goodbye("a"))):
        roster.read(value, T)
    roster.read(beat("c"), T + 60_000)
    assert set(roster.workers) == {"c"}
    assert not roster.crashed("a") and not roster.crashed("b")


def test_a_new_reader_honours_a_lease_that_began_before_its_reading():
    roster = Roster()
    roster.read_from_ms = T - 30_000
    known = {"usual": info("usual"), "long": info("long", 300_000), "left": info("left", 300_000)}
    roster.read(dump(Goodbye("left")), T)
    assert set(roster.live_workers(known)) == {"long"}
    roster.advance(T + 273_000)
    assert roster.live_workers(known) == {}


def test_a_late_acknowledgement_does_not_bring_a_lease_back(now):
    lease = Lease()
    now[0] = 4
    lease.renew(2, T)
    now[0] = 1.9 + LEASE_MS / 1000
    assert lease.alive()
    now[0] += 0.2
    assert not lease.alive()
    lease.renew(now[0] - 1, T + LEASE_MS - 1)
    assert not lease.alive()


def test_an_acknowledgement_that_came_in_time_counts_when_it_is_read_late(now):
    unread = [(0, T), (14, T + 14_000)]
    lease = Lease(collect=lambda: lease.renew(*unread.pop(0)))
    lease.catch_up()
    now[0] = 28
    assert lease.alive()


def test_a_lease_ends_when_kafkas_clock_says_so_though_the_workers_does_not(now):
    lease = Lease()
    lease.renew(0, T)
    lease.renew(0, T + LEASE_MS + 1)
    assert not lease.alive() and "--lease of 17s" in lease.why_lost


@pytest.mark.parametrize("length_ms", [0, 999, 3_600_001])
def test_a_lease_that_cannot_work_is_refused(length_ms):
    with pytest.raises(ConfigError, match="give --lease from 1s to 1h"):
        check_lease(length_ms)
