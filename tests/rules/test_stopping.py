"""Timeouts, `cancel_on`, the way a run stops, `on_failure` and `on=event`."""

import pytest

from tests.rules.rig import Rig, declare
from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    FailureReport,
    RateLimit,
    Singleton,
    Throttle,
)

GONE = CancelOn("gone", key="k")


def test_a_start_that_is_not_admitted_in_time_expires_and_is_reported():
    with Rig(
        declare(concurrency=Concurrency(1), start_timeout=10, on_failure="handler"), runs=30
    ) as sim:
        sim.go("a", "b")
        assert sim.drain().fates() == {"a": ("admitted", 0), "b": ("expired", 10)}
        (report,) = map(FailureReport.model_validate, sim.reports())
        assert (report.workflow, report.payload["id"], report.run_id) == ("w", "b", None)
        assert (report.reason, report.failed_at.timestamp()) == ("expired", 10)


@pytest.mark.parametrize(
    ("control", "reported"),
    [({"debounce": Debounce(5)}, "id"), ({"batch": Batch(9, 60)}, "items")],
)
def test_start_timeout_counts_from_the_first_of_a_burst_or_batch(control, reported):
    with Rig(declare(start_timeout=10, on_failure="handler", **control)) as sim:
        for at in (0, 4, 8):
            sim.at(at).go(f"t{at}")
        assert sim.drain().fates()["t8"] == ("expired", 10)
        assert [reported in it["payload"] for it in sim.reports()] == [True]


def test_a_start_whose_turn_comes_exactly_at_its_timeout_runs():
    with Rig(declare(throttle=Throttle(1, 10), start_timeout=10)) as sim:
        sim.go("a", "b")
        assert sim.drain().ran() == [("a", 0), ("b", 10)]


def test_a_late_report_of_a_timed_out_run_frees_no_second_slot():
    app = declare(concurrency=Concurrency(1), finish_timeout=10, cancel_grace=0)
    with Rig(app, runs=None) as sim:
        sim.go("A", "B", "C")
        replies = [sim.at(12).finish(sim.run_id("A")).status for _ in range(2)]
        sim.at(15).finish(sim.run_id("B"))
        assert replies == ["already_terminal"] * 2
        assert sim.ran() == [("A", 0), ("B", 10), ("C", 15)]
        assert (sim.ended()[0], sim.outcomes()[0].error.type) == (
            ("A", "failed", 10),
            "FinishTimeout",
        )


def test_an_external_run_has_a_finish_timeout_of_a_day():
    with Rig(declare(), runs=None) as sim:
        sim.go("a")
        assert sim.drain().ended() == [("a", "failed", 86_400 + 30)]


def test_a_report_sent_in_time_beats_its_deadline_after_an_outage():
    with Rig(declare(finish_timeout=6, cancel_grace=0), runs=None) as sim:
        sim.go("a")
        with sim.outage():
            report = {"op": "finish", "run_id": sim.run_id("a"), "status": "succeeded"}
            sim.jump(2).send("controls", report)
            sim.jump(12).deliver(10)
        assert sim.ended() == [("a", "succeeded", 12)]


@pytest.mark.parametrize(
    ("report", "ending"),
    [("cancelled", ("cancelled", 8)), ("succeeded", ("succeeded", 8)), (None, ("cancelled", 35))],
)
def test_a_cancelled_run_holds_its_slot_until_it_reports_or_the_grace_ends(report, ending):
    with Rig(declare(concurrency=Concurrency(1)), runs=None) as sim:
        sim.go("a", "b")
        assert sim.at(5).cancel(sim.run_id("a"), reason="enough").status == "confirmed"
        if report:
            sim.at(8).finish(sim.run_id("a"), report)
        assert sim.at(60).ended() == [("a", *ending)]
        assert sim.ran()[1] == ("b", ending[1])
        assert [it.reason for it in sim.records("cancellations")] == ["enough"]


def test_a_sleeping_run_keeps_its_slot_and_ends_at_once_when_cancelled():
    app = App("sleepy")

    @app.workflow(concurrency=Concurrency(1))
    async def w(ctx, payload):
        await ctx.sleep("nap", "1h")

    with Rig(app) as sim:
        sim.start_worker()
        sim.go("a", "b")
        sim.at(600).cancel("w", "a")
        assert (sim.ended(), sim.ran()) == ([("a", "cancelled", 600)], [("a", 0), ("b", 600)])


WAITS = {
    "delay": {},
    "debounce": {"debounce": Debounce(10, key="k")},
    "batch": {"batch": Batch(5, 10)},
    "throttle": {"throttle": Throttle(1, 10)},
    "concurrency": {"concurrency": Concurrency(1)},
    "singleton": {"singleton": Singleton("cancel")},
    "pause": {},
}


@pytest.mark.parametrize("place", WAITS)
@pytest.mark.parametrize("by", ["cancel_on:gone", "cancel", "terminate"])
def test_a_start_is_stopped_wherever_it_waits(place, by):
    with Rig(declare(cancel_on=GONE, **WAITS[place]), runs=None) as sim:
        sim.go("ahead", k="other")
        if place == "pause":
            sim.pause("w")
        handle = sim.go("s", delay=10 if place == "delay" else None)
        assert sim.at(5).describe(handle).result["waiting_for"]["control"] == place
        if by == "cancel_on:gone":
            sim.emit("gone", {"k": "a"})
        else:
            assert getattr(sim, by)(handle).status == "confirmed"
        sim.unpause("w")
        assert (sim.drain().fates()["s"], sim.receipt("s").reason) == (("cancelled", 5), by)
        assert [name for name, _ in sim.ran()] == ["ahead"]
        assert sim.at(40 * 86_400).leftovers() == []


def test_an_event_spares_later_starts_other_keys_and_runs_that_have_ended():
    with Rig(declare(cancel_on=GONE), runs=10) as sim:
        sim.go("ended", runs=1)
        sim.go("running")
        sim.go("other", k="b")
        sim.at(2).emit("gone", {"k": "a"})
        sim.at(2.001).go("later")
        statuses = {name: status for name, status, _ in sim.drain().ended()}
        assert statuses.pop("running") == "cancelled"
        assert statuses == dict.fromkeys(["ended", "other", "later"], "succeeded")


@pytest.mark.parametrize("entry", [GONE, CancelOn("gone", match=lambda e, p: e["k"] == p["k"])])
def test_a_start_is_cancelled_although_its_event_is_read_first(entry):
    with Rig(declare(cancel_on=entry)) as sim:
        sim.at(2).emit("gone", {"k": "a"})
        with sim.outage():
            sim.jump(1.999).go("s")
            sim.jump(3)
        assert sim.fates() == {"s": ("cancelled", 3)}


def test_one_event_cancels_hundreds_of_starts():
    with Rig(declare(cancel_on=GONE), budget=50) as sim:
        sim.go(*map(str, range(300)), delay=10)
        sim.at(1).emit("gone", {"k": "a"})
        assert list(sim.fates().values()) == [("cancelled", 1)] * 300


def test_within_spares_the_starts_that_were_sent_longer_before():
    with Rig(declare(cancel_on=CancelOn("gone", key="k", within=5)), runs=60) as sim:
        sim.go("old")
        sim.at(0.001).go("new")
        sim.at(5.001).emit("gone", {"k": "a"})
        assert sim.ended() == [("new", "cancelled", 5.001)]


def test_the_first_entry_that_matches_gives_the_reason():
    entries = [
        CancelOn("gone", key="k", match=lambda event, it: event["rev"] > it["rev"], reason="stale"),
        CancelOn("gone", match=lambda event, it: it["rev"] < 9, reason="any"),
    ]
    with Rig(declare(cancel_on=entries)) as sim:
        for rev in (1, 5, 9):
            sim.go(f"r{rev}", rev=rev, delay=10)
        sim.emit("gone", {"k": "a", "rev": 3})
        assert [sim.drain().receipt(f"r{it}").reason for it in (1, 5, 9)] == [
            "stale",
            "any",
            "start",
        ]


def test_a_match_that_raises_and_an_unreadable_event_are_reported_and_cancel_nothing():
    with Rig(declare(cancel_on=CancelOn("gone", match=lambda event, _: event["absent"]))) as sim:
        sim.go("s", delay=5)
        sim.emit("gone", {"k": "a"})
        sim.send("events", {"name": "gone", "payload": {}})
        assert sim.drain().ran() == [("s", 5)]
        assert "KeyError" in sim.ledger("match_failed")[0].detail["reason"]
        assert "'k' is null or missing" in sim.records("dead-letters")[0].reason


def test_a_running_batch_is_cancelled_only_when_all_its_items_are():
    with Rig(declare(batch=Batch(2, 5), cancel_on=GONE), runs=60) as sim:
        sim.go("a")
        sim.go("b", k="b")
        for at, key in enumerate("aab", 1):
            sim.at(at).emit("gone", {"k": key})
        assert sim.ended() == [("a", "cancelled", 3)]


def test_an_event_stops_a_run_that_waits_for_its_next_generation():
    with Rig(
        declare(cancel_on=GONE, heartbeat_timeout=5, throttle=Throttle(1, 60)), runs=None
    ) as sim:
        sim.go("s")
        sim.at(10).emit("gone", {"k": "a"})
        assert sim.drain().ran() == [("s", 0)]


def test_a_repeated_event_starts_and_cancels_nothing():
    app = declare(cancel_on=GONE)
    app.external("follower", on="gone")
    with Rig(app, runs=10) as sim:
        sim.emit("gone", {"k": "a", "n": 1}, id="e")
        sim.at(1).go("s")
        sim.at(2).emit("gone", {"k": "a", "n": 1}, id="e")
        assert sim.drain().ended() == [("s", "succeeded", 11)]
        assert [it.payload for it in sim.admissions()[:-1]] == [{"k": "a", "n": 1}]


def test_each_event_is_a_start_of_each_workflow_on_it_and_meets_its_controls():
    app = declare(on="gone", debounce=Debounce(5, key="k"))
    app.external("strict", on="gone", concurrency=Concurrency(1, key="absent"))
    with Rig(app) as sim:
        for n in range(3):
            sim.emit("gone", {"k": "a", "n": n})
        assert [it.payload["n"] for it in sim.drain().admissions()] == [2]
        assert list(sim.fates("strict").values()) == [("rejected", 0)] * 3


def test_a_failure_is_reported_once_and_a_cancel_or_success_is_not():
    with Rig(declare(on_failure="handler"), runs=None) as sim:
        sim.go("failed", "cancelled", "succeeded", tenant="t")
        for status in ("failed", "failed", "cancelled", "succeeded"):
            sim.finish(sim.run_id(status), status, error=ValueError("no luck"))
        (report,) = sim.reports()
        assert (report["run_id"], report["payload"]["id"]) == (sim.run_id("failed"), "failed")
        assert (report["error_type"], report["error_message"]) == ("ValueError", "no luck")
        assert sim.admissions()[-1].tenant == "t"


@pytest.mark.parametrize(
    "control", [{"rate_limit": RateLimit(1, 60)}, {"singleton": Singleton("skip")}]
)
def test_a_report_that_the_handler_refuses_is_sent_again(control):
    app = App("reports")
    app.external("w", finish_timeout=1, on_failure="handler")
    app.external("handler", FailureReport, **control)
    with Rig(app, runs=15) as sim:
        sim.go("a", "b", "c")
        assert sorted(it["payload"]["id"] for it in sim.at(600).reports()) == ["a", "b", "c"]


def test_a_handlers_own_failure_notifies_nobody():
    app = App("reports")
    app.external("w", finish_timeout=1, on_failure="handler")
    app.external("handler", finish_timeout=1, on_failure="handler")
    with Rig(app, runs=15) as sim:
        sim.go("a")
        assert [it.status for it in sim.at(600).outcomes()] == ["failed", "failed"]


def test_the_handler_is_fixed_when_the_start_arrives():
    with Rig(declare(on_failure="handler", finish_timeout=5), runs=60) as sim:
        sim.go("before")
        sim.deploy(declare(finish_timeout=5))
        sim.go("after")
        assert [it["payload"]["id"] for it in sim.drain().reports()] == ["before"]
