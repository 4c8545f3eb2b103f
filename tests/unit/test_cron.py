"""Cron expressions: what is refused, and the slots through every shape of clock change."""

from datetime import UTC, datetime, timedelta
from itertools import takewhile

import pytest
from cronsim import CronSim

from tidegate import App, DeclarationError, Schedule
from tidegate.schemas.cron import slots_after
from tidegate.schemas.zones import zone

CHANGES = [
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Australia/Lord_Howe", "2027-10-03"),  # by half an hour
    ("Australia/Lord_Howe", "2027-04-04"),
    ("America/Havana", "2024-03-10"),  # at midnight
    ("America/Havana", "2024-11-03"),
    ("America/Santiago", "2024-04-07"),  # back into the day before
    ("Antarctica/Troll", "2026-03-29"),  # by two hours
    ("Antarctica/Troll", "2026-10-25"),
    ("Pacific/Chatham", "2026-09-27"),  # at a quarter to the hour
    ("Europe/Dublin", "2026-10-25"),  # whose winter is the exception
    ("Pacific/Apia", "2011-12-30"),  # a whole day is skipped
]
CRONS = ["0 */6 * * *", "0 */2 * * *", "30 1,2,23 * * *", "45 * * * *", "*/20 0-2 * * *"]


def declare(cron, timezone="UTC"):
    App("t").external("w", dict, schedule=Schedule(cron, timezone))


def slots(cron, name, after_ms, until_ms):
    return list(takewhile(lambda slot: slot <= until_ms, slots_after(cron, name, after_ms)))


def by_watching_the_clock(cron, name, first, last):
    """The slots that someone would fire who looked at the zone's clock every five minutes."""
    rule, step = CronSim(cron, first), timedelta(minutes=5)
    all_day = len(rule.hours) == 24
    latest = first.astimezone(zone(name)).replace(tzinfo=None)
    for moment in (first + step * n for n in range(1, (last - first) // step + 1)):
        local = moment.astimezone(zone(name)).replace(tzinfo=None)
        passed = [latest + step * n for n in range(1, (local - latest) // step + 1)]
        latest = max(latest, local)
        times = [local] if all_day else [*passed, local] if cron[0] == "*" else passed
        if any(each.hour in rule.hours and each.minute in rule.minutes for each in times):
            yield int(moment.timestamp()) * 1000


@pytest.mark.parametrize(("name", "day"), CHANGES)
def test_slots_follow_the_zones_clock_wherever_the_search_begins(name, day):
    first = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=1)
    last = first + timedelta(days=2)
    assert first.astimezone(zone(name)).utcoffset() != last.astimezone(zone(name)).utcoffset()
    first_ms, last_ms = int(first.timestamp()) * 1000, int(last.timestamp()) * 1000
    for cron in CRONS:
        expected = list(by_watching_the_clock(cron, name, first, last))
        assert slots(cron, name, first_ms, last_ms) == expected
        assert slots(f"7 {cron}", name, first_ms + 7000, last_ms + 7000) == [
            each + 7000 for each in expected
        ]
        for after_ms in [*range(first_ms, expected[-1], 1_750_001), *expected[:-1]]:
            coming = min(each for each in expected if each > after_ms)
            assert next(slots_after(cron, name, after_ms)) == coming
            assert next(slots_after(cron, name, coming - 1)) == coming


@pytest.mark.parametrize(
    ("cron", "field"),
    [
        ("*/90 * * * * *", "second"),
        ("*/90 * * * *", "minute"),
        ("0,50/15 * * * *", "minute"),
        ("0 */36 * * *", "hour"),
        ("0 9-17/12 * * *", "hour"),
        ("0 0 */45 * *", "day-of-month"),
        ("0 0 L/2 * *", "day-of-month"),
        ("0 0 1 */18 *", "month"),
        ("0 0 * * */14", "day-of-week"),
        ("0 0 * * MON/14", "day-of-week"),
    ],
)
def test_a_step_that_is_never_taken_is_refused(cron, field):
    with pytest.raises(DeclarationError, match=f"within the {field} field.*list the values"):
        declare(cron)


@pytest.mark.parametrize(
    "cron",
    ["*/60 * * * *", "5/60 */24 * * *", "*/7 * */2 */12 */7", "0 0 29 2 *", "25 6\t* * *\n"],
)
def test_what_fires_as_it_reads_is_taken(cron):
    declare(cron)


@pytest.mark.parametrize("cron", ["0 0 30 2 *", "0 0 31 4,6 *", "0 0 */20 * 1#2", "0 0 0 31 2 *"])
def test_a_schedule_that_never_fires_is_refused(cron):
    with pytest.raises(DeclarationError, match=r"never fires|Bad day-of-month"):
        declare(cron)


@pytest.mark.parametrize("name", ["localtime", "posix/Europe/Paris", "europe/paris", "../UTC"])
def test_a_zone_that_only_some_machines_have_is_refused(name):
    with pytest.raises(DeclarationError, match="is unknown; use a name like"):
        declare("0 0 * * *", name)
