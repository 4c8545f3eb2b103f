"""Durations, times and zones are read as they were meant, or refused with what to write."""

import copy
import pickle
import zoneinfo
from datetime import UTC, date, datetime, timedelta
from importlib.resources import files

import pytest

from tidegate import InvalidInput
from tidegate.cli.backfill import _times_ms
from tidegate.cli.options import past_ms
from tidegate.schemas.durations import (
    clock_ms,
    delay_ms,
    duration_ms,
    hinted_ms,
    instant_field,
    instant_ms,
)
from tidegate.schemas.limits import LATEST_MS
from tidegate.schemas.zones import zone

NOW_MS = 1_900_000_000_000


@pytest.mark.parametrize("text", ["6M", "6 M", "1d6M", "1m15d", "1M 2W", "6mo", "1 Month", "1y"])
def test_what_may_mean_months_is_refused_with_what_to_write(text):
    with pytest.raises(InvalidInput, match=r"months.*write days"):
        duration_ms(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("6m", 360),
        ("6 MIN", 360),
        ("1H30M", 5400),
        ("1d6m", 86_760),
        ("500MS", 0.5),
        ("2W", 1_209_600),
    ],
)
def test_what_has_one_meaning_is_read_in_any_case(text, seconds):
    assert duration_ms(text) == seconds * 1000


@pytest.mark.parametrize("value", [1_900_000_000, 1.9e9, "1900000000", NOW_MS])
def test_a_time_is_no_delay(value):
    with pytest.raises(InvalidInput, match="looks like a time"):
        delay_ms(value)


def test_a_delay_may_be_as_long_as_its_unit_says():
    assert delay_ms("1900000000s") == delay_ms(timedelta(seconds=1.9e9)) == NOW_MS
    assert delay_ms(10**9) == 10**12


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (1_900_000_000, "looks like seconds"),
        (1_900_000_000.25, "looks like seconds"),
        ("1900000000", "looks like seconds"),
        (60, "would be in 1970"),
        ("20300131", "would be in 1970"),
        (203001310900, "would be in 1976"),
        ("20300131090000", "digits run together"),
        (NOW_MS * 1000, "microseconds"),
        (NOW_MS * 10**6, "nanoseconds"),
        (float("nan"), "not a time"),
        (-1, "not a time"),
        (True, "not a time"),
        (date(2030, 1, 31), "not a time"),
        (timedelta(hours=1), "not a time"),
        (datetime(2030, 1, 31), "no time zone"),
        ("2030-01-31 09:00", "no time zone"),
    ],
)
def test_a_time_in_another_unit_or_with_no_zone_is_refused(value, why):
    with pytest.raises(InvalidInput, match=why):
        instant_ms(value, NOW_MS)


def test_early_times_can_be_written_out_and_are_numbers_on_an_early_clock():
    assert instant_ms(0, NOW_MS) == 0
    assert instant_ms("1970-01-01T00:01:00Z", NOW_MS) == instant_ms(60_000, 5000) == 60_000


@pytest.mark.parametrize("ms", [0, 1, 60_000, NOW_MS, 20_300_131_090_000, LATEST_MS])
def test_any_time_can_be_put_in_a_record(ms):
    assert instant_ms(instant_field(ms), NOW_MS) == ms


def test_a_simulations_clock_takes_seconds_also_as_text():
    assert clock_ms("1900000000") == clock_ms(1.9e9) == NOW_MS
    with pytest.raises(InvalidInput, match="this may be milliseconds"):
        clock_ms(NOW_MS)


@pytest.mark.parametrize(
    ("hint", "wait_ms"),
    [
        ("1900000060", 60_000),
        (NOW_MS + 5, 5),
        (1_800_000_000, 0),
        ("2030-03-17T17:47:40Z", 60_000),
        ("2030-03-17T17:47:40", None),
        (datetime(2030, 3, 18), None),
        ("6M", None),
    ],
)
def test_a_retry_hint_that_is_a_time_is_not_taken_for_decades(hint, wait_ms):
    assert hinted_ms(hint, NOW_MS) == wait_ms


@pytest.mark.parametrize("text", ["3600", "1900000000", "6M"])
def test_a_flag_refuses_the_same(text):
    with pytest.raises(InvalidInput, match="write"):
        past_ms(text)


def test_a_backfills_local_times_cover_the_slots_of_a_clock_change():
    def utc(text):
        found = _times_ms(text, "America/New_York")
        return [f"{datetime.fromtimestamp(each / 1000, UTC):%H:%M}" for each in found]

    assert utc("2026-03-08T02:30") == ["07:00"]
    assert utc("2026-11-01T01:30") == ["05:30", "06:30"]


def test_zones_come_from_the_package_and_the_apps_own_come_from_the_machine(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia/Tokyo").write_bytes((files("tzdata") / "zoneinfo/UTC").read_bytes())
    before, noon = zoneinfo.TZPATH, datetime(2030, 1, 1, 12)
    zoneinfo.reset_tzpath([str(tmp_path)])
    zone.cache_clear()
    try:
        assert zone("Asia/Tokyo").utcoffset(noon) == timedelta(hours=9)
        assert zoneinfo.ZoneInfo.no_cache("Asia/Tokyo").utcoffset(noon) == timedelta(0)
    finally:
        zoneinfo.reset_tzpath(before)


def test_a_time_in_a_packaged_zone_can_be_copied_and_pickled():
    noon = datetime(2030, 1, 1, 12, tzinfo=zone("Europe/Paris"))
    assert copy.deepcopy(noon).tzinfo is pickle.loads(pickle.dumps(noon)).tzinfo is noon.tzinfo
