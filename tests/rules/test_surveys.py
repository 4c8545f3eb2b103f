"""The lists that sum up: trends, totals, errors, and a limit's keys, queue and shares."""

from collections import Counter

import pytest

from tests.rules.rig import Rig, declare
from tests.rules.test_listing import listed
from tidegate import Concurrency, Debounce, Fair, Schedule, Throttle
from tidegate.processors.history.errors import group_of
from tidegate.processors.requests import pages, queue_listing, run_totals
from tidegate.schemas.records import ErrorInfo


def trends(sim, **filters):
    return {it["measure"]: it for it in listed(sim, "trends", **filters)}


def fail(sim, start_id, message, kind="Boom"):
    sim.finish(sim.run_id(start_id), status="failed", error=ErrorInfo(kind, message))


def test_trends_give_each_minutes_admissions_waits_and_ends_over_all_partitions():
    with Rig(declare(concurrency=Concurrency(1, key="k")), runs=30) as sim:
        for key in "abcdef":
            sim.go(*(f"{key}{n}" for n in range(4)), k=key)
        sim.cancel(sim.go("never", k="a"))
        sim.at(150).repartition(3)
        assert {name: it["values"] for name, it in trends(sim, since=0).items()} == {
            "admitted": [12, 12, 0],
            "waited_ms": [6 * 30_000, 6 * 150_000, 0],
            "longest_wait_ms": [30_000, 90_000, 0],
            "succeeded": [6, 12, 6],
            "cancelled_waiting": [1, 0, 0],
        }
        assert trends(sim, since=60_000, until=120_000)["succeeded"]["values"] == [12]
        assert trends(sim, since=0, workflow="handler") == {}


@pytest.mark.parametrize(("since", "minutes"), [("1h", 1), ("1d", 15), ("7d", 360), ("30d", 360)])
def test_a_long_window_has_longer_intervals_that_add_up_to_the_counts(since, minutes):
    with Rig(declare(debounce=Debounce("1s")), partitions=1) as sim:
        for hour in range(600, 800):
            sim.at(hour * 3600 + 7).go(f"a{hour}", f"b{hour}")
        sim.advance("10m")
        found = trends(sim, since=since)
        [ended] = [it for it in listed(sim, "counts", since=since) if it["kind"] == "ended"]
        assert sum(found["succeeded"]["values"]) == ended["count"]
        assert sum(found["superseded"]["values"]) == ended["count"]
        assert found["succeeded"]["interval_ms"] == minutes * 60_000
        assert found["succeeded"]["from"] % (minutes * 60_000) == 0


@pytest.fixture(scope="module")
def failures():
    with Rig(declare(labels={"k": "k"}), runs=None, partitions=2) as sim:
        for n in range(30):
            sim.at(n).go(f"s{n}", k="xy"[n % 2], tenant="t" if n < 10 else None)
            if n % 5:
                fail(sim, f"s{n}", f"order {n} is unknown" if n % 5 > 1 else "out of stock")
        yield sim.at(60)


@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"status": "live"},
        {"status": "failed", "tenant": "t"},
        {"labels": {"k": "x"}, "since": 5000, "until": 20_000},
        {"tenant": ""},
        {"workflow": "handler"},
    ],
)
def test_a_total_is_the_length_of_the_list(failures, filters):
    count = len(listed(failures, "runs", **filters))
    assert listed(failures, "totals", **filters) == [{"count": count, "at_least": False}]


def test_failures_are_grouped_by_error_and_a_group_finds_its_runs(failures):
    groups = listed(failures, "errors")
    assert [(it["count"], it["error"]["message"], it["ended_at"]) for it in groups] == [
        (18, "order 29 is unknown", 29_000),
        (6, "out of stock", 26_000),
    ]
    for group in groups:
        runs = listed(failures, "runs", error_group=group["error_group"])
        assert (len(runs), runs[0]["run_id"]) == (group["count"], group["run_id"])
    assert [it["count"] for it in listed(failures, "errors", tenant="t")] == [6, 2]


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("no user 'ana'", "no user 'bo b'", True),
        ("ana@a.example bounced", "bo@b.example bounced", True),
        ("lost 0b1f6c1e-aaaa-4bcd-8aaa-0123456789ab", "lost ffffffff-1c2d-4e5f-9abc-abc", True),
        ('{"$sealed":"QUJD"}', '{"$sealed":"REVGRw=="}', True),
        ("can't read, won't retry", "can't write, won't retry", False),
        ("step 'pay' gave up: no 'a'", "step 'pay' gave up: no 'b'", True),
        ("step 'pay' gave up", "step 'ship' gave up", False),
        ("timed out", "refused", False),
    ],
)
def test_messages_that_differ_only_in_their_values_are_one_group(one, other, alike):
    assert (group_of(ErrorInfo("E", one)) == group_of(ErrorInfo("E", other))) == alike
    assert group_of(ErrorInfo("E", one)) != group_of(ErrorInfo("F", one))


def test_counting_goes_on_over_turns_and_says_when_it_stopped(failures, monkeypatch):
    monkeypatch.setattr(run_totals, "SHARE", 1)
    assert listed(failures, "totals") == [{"count": 30, "at_least": False}]
    assert [it["count"] for it in listed(failures, "errors")] == [18, 6]
    monkeypatch.setattr(run_totals, "MOST_COUNTED", 0)
    monkeypatch.setattr(run_totals, "_LEAST_SHARE", 4)
    assert listed(failures, "totals") == [{"count": 8, "at_least": True}]
    assert all(it["at_least"] for it in listed(failures, "errors"))


def test_of_too_many_groups_the_largest_are_kept(failures, monkeypatch):
    monkeypatch.setattr(pages, "_MOST_GROUPS", 1)
    assert [(it["count"], it["at_least"]) for it in listed(failures, "errors")] == [(18, True)]


@pytest.mark.parametrize("fair", [None, "org"])
@pytest.mark.parametrize("cost", [1, 2], ids=["fits", "oversize"])
def test_a_key_is_listed_for_a_tenant_wherever_it_stands_in_the_queue(fair, cost, monkeypatch):
    monkeypatch.setattr(queue_listing, "SHARE", 8)
    limit = Concurrency(1, key="k", fair=fair, cost="cost")
    with Rig(declare(concurrency=limit), runs=None) as sim:
        sim.go(*map(str, range(150)), k="shared", org="same", cost=1, tenant="first")
        sim.go("late", k="shared", org="same", cost=cost, tenant="second")
        sim.go("x", "y", k="other", org="same", cost=1, tenant="first")
        assert [it["key"] for it in listed(sim, "keys", tenant="second")] == ["shared"]
        assert [it["key"] for it in listed(sim, "keys", tenant="first")] == ["shared", "other"]
        assert listed(sim, "keys", tenant="third") == []


def test_the_busiest_key_is_found_among_more_than_a_turn_looks_at(monkeypatch):
    monkeypatch.setattr(queue_listing, "SHARE", 8)
    with Rig(declare(concurrency=Concurrency(1, key="k")), runs=None, partitions=1) as sim:
        sizes = {f"k{n}": 1 + (n % 50 == 7) * n // 10 for n in range(200)}
        sim.start_many("w", [{"k": key} for key, size in sizes.items() for _ in range(size + 1)])
        found = listed(sim, "keys", limit=70)
        assert {it["key"]: it["waiting"] for it in found} == sizes
        assert [it["waiting"] for it in found] == sorted(sizes.values(), reverse=True)


@pytest.mark.parametrize("kind", ["concurrency", "throttle"])
def test_a_keys_queue_and_shares_are_listed(kind):
    terms = {"key": "k", "fair": Fair("org", weight="weight")}
    limit = Concurrency(1, **terms) if kind == "concurrency" else Throttle(1, "1h", **terms)
    with Rig(declare(**{kind: limit}), runs=None) as sim:
        sim.go(*"abcdef", k="x", org="big", weight=1, tenant="t")
        sim.go(*"gh", k="x", org="small", weight=4)
        sim.go("alone", k="y", org="big", weight=1)
        named = {"name": f"{kind}/w(k)", "key": "x"}
        queue = listed(sim, "queue", limit=2, **named)
        starts = [sim.describe(it["run_id"]).result["start_id"] for it in queue]
        assert (starts[:2], sorted(starts)) == (["g", "b"], list("bcdefgh"))
        assert Counter(it["share"] for it in queue) == {"big": 5, "small": 2}
        assert len(listed(sim, "queue", tenant="t", **named)) == 5
        assert listed(sim, "shares", **named) == [
            {"share": "small", "weight": 4, "waiting": 2},
            {"share": "big", "weight": 1, "waiting": 5},
        ]
        [idle] = listed(sim, "keys", name=named["name"], key="y")
        assert (idle["in_use"], idle["waiting"]) == (1, 0)
        assert {"kind": "queued", "control": named["name"], "count": 7} in listed(sim, "counts")
        assert listed(sim, "keys", name="throttle/pool:other") == []


def test_a_tenants_schedule_is_on_the_first_page_however_many_others_there_are(monkeypatch):
    monkeypatch.setattr(pages, "MOST_ROWS", 64)
    with Rig(declare(), partitions=1) as sim:
        for n in range(200):
            sim.schedule("daily", "w", Schedule("0 9 * * *", payload={}), tenant=f"t{n}")
        for tenant in ("t0", "t77", "t199"):
            page = sim.list("schedules", tenant=tenant).result
            assert ([it["tenant"] for it in page["items"]], page["cursor"]) == ([tenant], None)


@pytest.mark.parametrize(
    ("kind", "filters", "reason"),
    [
        ("trends", {}, "trends need since"),
        ("trends", {"since": "1h", "tenant": "t"}, "not kept by tenant"),
        ("queue", {"key": "x"}, "needs the name of its limit"),
        ("queue", {"name": "tokens"}, "a limit's whole name"),
        ("errors", {"status": "succeeded"}, "those of failed runs"),
        ("waiting", {"error_group": "x"}, "has no filter error_group"),
    ],
)
def test_a_filter_that_does_not_fit_is_rejected(failures, kind, filters, reason):
    assert reason in failures.list(kind, **filters).reason
