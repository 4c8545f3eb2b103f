"""Cron slots, daylight saving, overlap and backfill."""

from datetime import UTC, datetime

import pytest

from tests.rules.rig import Rig, declare
from tidegate import RateLimit, Schedule

NEW_YORK = "America/New_York"
MINUTELY = "* * * * *"


def minutes(sim):
    """Each admission's slot, in minutes, and its time in seconds."""
    return [(int(name[-6:-4]), at) for name, at in sim.ran()]


def firings(cron, day, hours=12):
    with Rig(declare(schedule=Schedule(cron, NEW_YORK)), start=f"{day}T04:00:01Z") as sim:
        for _ in range(hours * 3):
            sim.advance("20m")
            sim.deploy(declare(schedule=Schedule(cron, NEW_YORK)))  # finds the next slot anew
        return [f"{datetime.fromtimestamp(at, UTC):%H:%M:%S}" for _, at in sim.ran()]


@pytest.mark.parametrize(
    ("cron", "day", "times"),
    [
        ("30 1 * * *", "2026-11-01", ["05:30:00"]),
        ("15 30 1 * * *", "2026-11-01", ["05:30:15"]),
        ("30 2 * * *", "2026-03-08", ["07:00:00"]),
        ("0 30 2 * * *", "2026-03-08", ["07:00:00"]),
        ("0,30 2,3 * * *", "2026-03-08", ["07:00:00", "07:30:00"]),
        ("0 0,30 2,3 * * *", "2026-03-08", ["07:00:00", "07:30:00"]),
    ],
)
def test_a_fixed_time_fires_once_in_a_repeated_hour_and_at_the_end_of_a_skipped_one(
    cron, day, times
):
    assert firings(cron, day) == times


@pytest.mark.parametrize("cron", ["0 * * * *", "0 0 * * * *"])
@pytest.mark.parametrize("day", ["2026-11-01", "2026-03-08"])
def test_an_hourly_schedule_fires_each_real_hour_through_a_clock_change(cron, day):
    assert firings(cron, day, 5) == [f"0{hour}:00:00" for hour in range(5, 10)]


def test_the_first_of_six_fields_is_seconds_and_a_payload_may_be_a_function_of_the_slot():
    schedule = Schedule("*/20 * * * * *", "Asia/Tokyo", lambda slot: {"at": f"{slot:%H:%M:%S}"})
    with Rig(declare(schedule=schedule)) as sim:
        found = [(it.payload["at"], it.reason) for it in sim.at(45).admissions()]
        assert found == [("09:00:20", "schedule"), ("09:00:40", "schedule")]


def test_a_payload_function_that_raises_costs_only_its_slot():
    with Rig(
        declare(schedule=Schedule(MINUTELY, payload=lambda slot: {"n": 1 / (slot.minute - 1)}))
    ) as sim:
        assert minutes(sim.at(120)) == [(2, 120)]
        assert "ZeroDivisionError" in sim.records("dead-letters")[0].reason


def test_a_slot_fires_once_when_the_clock_steps_back():
    with Rig(declare(schedule=Schedule(MINUTELY))) as sim:
        sim.at(60.001).restart_node()
        sim.jump(58).deploy(declare(schedule=Schedule(MINUTELY)))
        assert minutes(sim.at(121)) == [(1, 60), (2, 120)]
        assert len(sim.receipts()) == 2


@pytest.mark.parametrize(
    ("options", "ran", "statuses"),
    [
        ({}, [(1, 60), (4, 240)], ["succeeded"]),
        ({"overlap": "buffer"}, [(1, 60), (2, 210)], ["succeeded"]),
        ({"overlap": "cancel_other"}, [(n, 60 * n) for n in (1, 2, 3, 4)], ["cancelled"] * 3),
        ({"max_runtime": 100}, [(1, 60), (3, 180)], ["succeeded"]),
        ({"overlap": "buffer", "max_runtime": 100}, [(1, 60), (2, 160)], ["succeeded"]),
    ],
)
def test_a_slot_that_finds_the_last_one_running_follows_the_overlap_policy(options, ran, statuses):
    with Rig(declare(schedule=Schedule(MINUTELY, **options)), runs=150) as sim:
        assert minutes(sim.at(250)) == ran
        assert [it.status for it in sim.outcomes()] == statuses


@pytest.mark.parametrize(
    ("backfill", "ran", "skipped"),
    [
        ("skip", [], [3]),
        ("latest", [(4, 280)], [2]),
        ("all", [(2, 280), (3, 281), (4, 282)], []),
    ],
)
def test_slots_missed_in_an_outage_follow_the_backfill_policy(backfill, ran, skipped):
    with Rig(declare(schedule=Schedule(MINUTELY, backfill=backfill)), runs=1) as sim:
        sim.at(70)
        with sim.outage():
            sim.jump(280)
        assert minutes(sim.at(300)) == [(1, 60), *ran, (5, 300)]
        assert [it.detail["count"] for it in sim.ledger("slots_skipped")] == skipped


def test_every_firing_meets_the_controls():
    with Rig(declare(schedule=Schedule(MINUTELY), rate_limit=RateLimit(1, 150))) as sim:
        assert [it.status for it in sim.at(240).receipts()] == [
            "admitted",
            "dropped",
            "dropped",
            "admitted",
        ]


def test_a_changed_schedule_starts_with_its_next_slot_and_a_removed_one_stops():
    with Rig(declare(schedule=Schedule("0 0 1 1 *", backfill="all"))) as sim:
        sim.at(130).deploy(declare(schedule=Schedule(MINUTELY, backfill="all")))
        sim.at(200).deploy(declare())
        assert minutes(sim.at(40 * 86_400)) == [(3, 180)]
        assert sim.leftovers() == []


def test_a_schedule_goes_on_through_a_repartition_and_keeps_no_history():
    with Rig(declare(schedule=Schedule("0 0 1 1 *"))) as sim:
        sim.repartition(3)
        sim.advance("400d")
        assert len(sim.ran()) == 1
        assert sim.leftovers() == []


@pytest.mark.parametrize(("cron", "days"), [("0 3 * * *", 1), ("0 3 * * THU", 7)])
@pytest.mark.parametrize(
    ("overlap", "began", "statuses"),
    [("skip", [0], []), ("buffer", [0], []), ("cancel_other", [0, 1], ["cancelled"])],
)
def test_overlap_holds_however_long_the_last_run_takes(cron, days, overlap, began, statuses):
    app = declare(schedule=Schedule(cron, overlap=overlap), finish_timeout="30d")
    with Rig(app, runs=1.5 * days * 86_400) as sim:
        sim.advance(f"{days}d4h")
        assert [at // (days * 86_400) for _, at in sim.ran()] == began
        assert [it.status for it in sim.outcomes()] == statuses
        sim.advance(f"{days}d")
        assert len(sim.ran()) == len(began) + 1


@pytest.mark.parametrize(("old", "new", "ran"), [(100, None, [1]), (None, 100, [1, 3])])
def test_a_deploy_changes_max_runtime_for_the_run_in_hand(old, new, ran):
    with Rig(declare(schedule=Schedule(MINUTELY, max_runtime=old)), runs=1000) as sim:
        sim.at(70).deploy(declare(schedule=Schedule(MINUTELY, max_runtime=new)))
        assert [slot for slot, _ in minutes(sim.at(250))] == ran
