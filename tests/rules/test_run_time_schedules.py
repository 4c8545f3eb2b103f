"""The ops `schedule` and `unschedule`, and what `list` says of schedules."""

from datetime import UTC, datetime
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pytest
from pydantic import BaseModel, Field

from tests.rules.rig import PERMANENT_TABLES, Rig, declare
from tidegate import App, Concurrency, InvalidInput, Schedule
from tidegate.processors.partition import Partition
from tidegate.schemas.effects import Effects
from tidegate.schemas.sealing import new_key

MINUTELY = "* * * * *"


class Report(BaseModel):
    org: str = "acme"
    n: int = 0


class Stricter(Report):
    needed: str


def every_minute(payload=None, **options):
    return Schedule(MINUTELY, payload=payload, **options)


def fired(sim):
    """Each admission's schedule, and its time in seconds."""
    return [(it.start_id.split(":")[1], it.at / 1000) for it in sim.admissions()]


def times(sim):
    return [at for _, at in fired(sim)]


def listed(sim, **filters):
    found, cursor = [], None
    while True:
        page = sim.list("schedules", cursor=cursor, **filters).result
        found += page["items"]
        if (cursor := page["cursor"]) is None:
            return found


def last(sim):
    [item] = listed(sim)
    return item["last_slot"], item["last_status"]


def send(sim, **fields):
    """As a producer in another language does, with no check of its own."""
    record = {"op": "schedule", "id": "raw", "schedule_id": "a", "workflow": "w", "cron": MINUTELY}
    sim._engine.feed("controls", "a", msgspec.json.encode(record | fields))
    sim.advance(0)
    return sim.records("replies")[-1]


def test_a_schedule_fires_from_its_next_slot_until_it_is_removed_and_leaves_nothing():
    with Rig(declare(Report, settings={"keep_runs": "1h"})) as sim:
        reply = sim.at(60).schedule("a", "w", every_minute(Report(n=7)), by="ann")
        assert reply.result == {
            **{"schedule_id": "a", "workflow": "w", "tenant": None, "cron": MINUTELY},
            **{"timezone": "UTC", "next_at": 120_000, "replaced": False},
        }
        assert sim.at(200).unschedule("a").status == "confirmed"
        sim.advance("2d")
        assert [(it.start_id, it.payload["n"], it.reason) for it in sim.admissions()] == [
            ("schedule:a:1970-01-01T00:02:00Z", 7, "schedule"),
            ("schedule:a:1970-01-01T00:03:00Z", 7, "schedule"),
        ]
        [made], [removed] = sim.ledger("scheduled"), sim.ledger("unscheduled")
        assert (made.subject, made.detail["by"], removed.subject) == ("a", "ann", "a")
        assert listed(sim) == []
        assert {chr(key[0]) for it in sim.stored() for key in it.rows} <= PERMANENT_TABLES - {"C"}
        assert sim.unschedule("a").status == "not_found"


def test_schedules_of_one_workflow_share_a_slot_with_each_other_and_with_the_declared_one():
    with Rig(declare(schedule=every_minute()), runs=30) as sim:
        assert "declared in code" in sim.unschedule("w").reason
        for name in ("a", "w"):
            sim.schedule(name, "w", every_minute())
        assert sorted(name for name, _ in sim.at(60).ran()) == [
            "schedule:1970-01-01T00:01:00Z",
            "schedule:a:1970-01-01T00:01:00Z",
            "schedule:w:1970-01-01T00:01:00Z",
        ]
        sim.unschedule("w")
        assert [it["schedule_id"] for it in listed(sim)] == [None, "a"]
        assert len(sim.at(120).ran()) == 5


@pytest.mark.parametrize("cron", [MINUTELY, "0 * * * * *"])
@pytest.mark.parametrize("passes_timer", [False, True])
def test_a_slot_fires_once_when_its_schedule_is_replaced_at_that_moment(cron, passes_timer):
    with Rig(declare(Report), instant=False) as sim:
        sim.schedule("a", "w", every_minute({"n": 1}))
        if passes_timer:
            sim.jump(60).node.fire_one = lambda: False
        else:
            sim.at(60)
        assert sim.schedule("a", "w", Schedule(cron, payload={"n": 2})).result["replaced"]
        vars(sim.node).pop("fire_one", None)
        sim.at(120)
        assert [(it.payload["n"], it.at) for it in sim.admissions()] == [(1, 60_000), (2, 120_000)]
        assert len(sim.receipts()) == 2


def test_sending_a_schedule_again_keeps_its_slots_its_buffer_and_its_overlap():
    with Rig(declare(), runs=150) as sim:
        for second in range(0, 400, 20):
            sim.at(second).schedule("a", "w", every_minute(overlap="buffer"))
        assert [(name[-6:-4], at) for name, at in sim.ran()] == [
            ("01", 60),
            ("02", 210),
            ("03", 360),
        ]
        sim.unschedule("a")
        [skipped] = sim.ledger("slots_skipped")
        assert (skipped.detail["count"], skipped.detail["reason"]) == (3, "unscheduled")
        assert len(sim.at(1000).outcomes()) == 3


def test_a_schedule_that_moves_to_another_workflow_does_not_wait_for_the_old_ones_run():
    with Rig(declare(), runs=500) as sim:
        sim.schedule("a", "w", every_minute(overlap="buffer"))
        sim.at(130).schedule("a", "handler", every_minute(overlap="buffer"))
        found = [(it.workflow, it.start_id[-6:-4]) for it in sim.at(200).admissions()]
        assert found == [("w", "01"), ("handler", "03")]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"cron": "61 * * * *"}, "cron '61 * * * *' is not valid"),
        ({"cron": "*/90 * * * *"}, "does not repeat as it reads"),
        ({"cron": "0 0 31 2 *"}, "cron '0 0 31 2 *'"),
        ({"cron": "0 0 */30 2 MON#3"}, "never fires"),
        ({"cron": "1," * 500 + "1 * * * *"}, "1 to 200"),
        ({"cron": None}, "cron"),
        ({"timezone": "Europe/Pariss"}, "use a name like 'Europe/Paris'"),
        ({"timezone": ""}, "timezone"),
        ({"payload": {"n": "many"}}, "is not a valid Report"),
        ({"payload": {"org": "x" * 600_000}}, "over the limit"),
        ({"workflow": "nope"}, "'nope'"),
        ({"overlap": "allow"}, "overlap must be one of"),
        ({"backfill": "some"}, "backfill must be one of"),
        ({"max_runtime": "soon"}, "max_runtime"),
        ({"schedule_id": ""}, "schedule_id"),
        ({"schedule_id": "x" * 201}, "200 characters"),
        ({"schedule_id": "a\x00b"}, "control character"),
    ],
)
def test_a_bad_schedule_is_refused_to_its_sender_and_the_old_one_stays(fields, problem):
    with Rig(declare(Report)) as sim:
        sim.schedule("a", "w", every_minute({"n": 1}))
        before, reply = listed(sim), send(sim, **fields)
        assert reply.status == "rejected"
        assert problem in reply.reason
        given = {"schedule_id": "a", "workflow": "w", "cron": MINUTELY} | fields
        with pytest.raises(InvalidInput) as refusal:
            sim.schedule(given.pop("schedule_id"), given.pop("workflow"), Schedule(**given))
        assert problem in str(refusal.value)
        assert listed(sim) == before
        assert [it.payload["n"] for it in sim.at(60).admissions()] == [1]


def test_a_record_needs_only_an_id_a_workflow_and_a_cron():
    with Rig(declare(Report)) as sim:
        assert send(sim).status == "confirmed"
        assert times(sim.at(60)) == [60]


def test_a_client_refuses_what_cannot_be_stored():
    with Rig(declare()) as sim:
        with pytest.raises(InvalidInput, match="cannot be a function"):
            sim.schedule("a", "w", every_minute(lambda slot: {}))
        with pytest.raises(InvalidInput, match="takes a Schedule"):
            sim.schedule("a", "w", MINUTELY)


def test_a_default_that_a_factory_makes_is_new_for_each_slot():
    class Job(BaseModel):
        token: UUID = Field(default_factory=uuid4)

    with Rig(declare(Job, idempotency_key="token")) as sim:
        sim.schedule("a", "w", every_minute({}))
        assert times(sim.at(120)) == [60, 120]


@pytest.mark.parametrize(
    ("cron", "day", "found"),
    [
        ("30 1 * * *", "2026-11-01", ["05:30"]),
        ("30 2 * * *", "2026-03-08", ["07:00"]),
        ("0 * * * *", "2026-11-01", ["05:00", "06:00", "07:00", "08:00"]),
    ],
)
def test_it_follows_summer_time_however_often_it_is_sent(cron, day, found):
    with Rig(declare(), start=f"{day}T04:00:01Z") as sim:
        for _ in range(12):
            sim.schedule("a", "w", Schedule(cron, ZoneInfo("America/New_York")))
            sim.advance("20m")
        assert [f"{datetime.fromtimestamp(at, UTC):%H:%M}" for at in times(sim)] == found


@pytest.mark.parametrize(
    ("options", "ran", "statuses"),
    [
        ({}, [60, 240], ["succeeded"]),
        ({"overlap": "buffer"}, [60, 210], ["succeeded"]),
        ({"overlap": "cancel_other"}, [60, 120, 180, 240], ["cancelled"] * 3),
        ({"max_runtime": 100}, [60, 180], ["succeeded"]),
    ],
)
def test_each_tenants_schedule_of_one_id_has_its_own_overlap(options, ran, statuses):
    with Rig(declare(concurrency=Concurrency(100)), runs=150) as sim:
        for tenant in (None, "acme", "bolt"):
            sim.schedule("a", "w", every_minute(**options), tenant=tenant)
        sim.at(250)
        for tenant in (None, "acme", "bolt"):
            assert [it.at / 1000 for it in sim.admissions() if it.tenant == tenant] == ran
            assert [it.status for it in sim.outcomes() if it.tenant == tenant] == statuses


@pytest.mark.parametrize(
    ("backfill", "ran"), [("skip", []), ("latest", [280]), ("all", [280, 281, 282])]
)
def test_slots_missed_in_an_outage_follow_its_backfill(backfill, ran):
    with Rig(declare(), runs=1) as sim:
        sim.schedule("a", "w", every_minute(backfill=backfill))
        with sim.at(70).outage():
            sim.jump(280)
        assert times(sim.at(300)) == [60, *ran, 300]


@pytest.mark.parametrize(("first_turn_s", "started"), [(3600, 600), (3700, 0)])
def test_a_slot_that_waits_behind_others_is_not_missed(first_turn_s, started):
    with Rig(declare(), partitions=1) as sim:
        for number in range(600):
            sim.schedule(str(number), "w", Schedule("0 * * * *"))
        [backing], effects, now_ms = sim.stored(), Effects(1), first_turn_s * 1000
        for count in range(1, 100):
            partition = Partition(0, 1, backing, budget=160)
            partition.begin(now_ms, effects)
            backing.write(partition.end(0))
            now_ms += 90_000 if count == 5 else 4000  # and an outage in the midst
            if partition.due_ms() > now_ms:
                break
        assert count > 25 or not started  # each turn starts few, so that others go on
        assert len({it.start_id for it in effects.asks}) == len(effects.asks) == started


@pytest.mark.parametrize("known_at_first", [True, False])
def test_a_repeat_gets_the_same_reply_though_a_deploy_adds_or_removes_its_workflow(known_at_first):
    apps = [declare(), App(declare().name)][:: 1 if known_at_first else -1]
    request = dict(op="schedule", id="q", schedule_id="a", workflow="w", cron="0 3 * * *")
    with Rig(apps[0]) as sim:
        sim.send("controls", request)
        sim.deploy(apps[1])
        sim.send("controls", request)
        replies = [it.status for it in sim.records("replies") if it.request_id == "q"]
        assert replies == ["confirmed" if known_at_first else "rejected"] * 2
        assert len(listed(sim)) == known_at_first


def test_unschedule_finds_the_one_tenant_that_has_the_id_and_no_other_tenants():
    with Rig(declare()) as sim:
        for tenant in (None, "acme", "bolt"):
            sim.schedule("a", "w", every_minute(), tenant=tenant)
        assert [it["tenant"] for it in listed(sim, tenant="acme")] == ["acme"]
        assert "ambiguous" in sim.unschedule("a").reason
        assert sim.unschedule("a", tenant="cork").status == "not_found"
        assert sim.unschedule("a", tenant="").result["tenant"] is None
        assert "ambiguous" in sim.unschedule("a").reason
        assert sim.unschedule("a", tenant="acme").status == "confirmed"
        assert [it.tenant for it in sim.at(60).admissions()] == ["bolt"]
        assert sim.unschedule("a").result["tenant"] == "bolt"
        assert listed(sim) == []


def test_a_workflow_that_reads_its_tenant_from_the_payload_gives_the_schedule_that_one():
    with Rig(declare(Report, tenant="org")) as sim:
        assert sim.schedule("a", "w", every_minute({"org": "bolt"})).result["tenant"] == "bolt"
        assert not sim.schedule("a", "w", every_minute({"org": "acme"})).result["replaced"]
        refused = sim.schedule("a", "w", every_minute({"org": "bolt"}), tenant="acme")
        assert "sent for tenant 'acme'" in refused.reason
        assert sorted(it.tenant for it in sim.at(60).admissions()) == ["acme", "bolt"]


def test_schedules_spread_over_the_partitions_and_are_listed_page_by_page():
    with Rig(declare(schedule=every_minute())) as sim:
        for number in range(60):
            sim.schedule("nightly", "w", every_minute(), tenant=f"t{number}")
        assert all(sum(key[:1] == b"C" for key in it.rows) > 4 for it in sim.stored())
        found = [it["tenant"] for it in listed(sim, limit=7)]
        assert (found[0], len(found), len(set(found))) == (None, 61, 61)
        assert listed(sim, workflow="handler") == []


@pytest.mark.parametrize("declared", [False, True])
def test_list_gives_the_last_slot_and_what_became_of_it(declared):
    with Rig(declare(schedule=every_minute() if declared else None), runs=None) as sim:
        if not declared:
            sim.schedule("a", "w", every_minute())
        assert last(sim) == (None, None)
        assert last(sim.at(130)) == (60_000, "started")
        sim.finish(sim.admissions()[-1].run_id, "failed", error="no")
        assert last(sim) == (60_000, "failed")
        assert (len(listed(sim, status="failed")), listed(sim, status="succeeded")) == (1, [])
        sim.finish(sim.at(180).admissions()[-1].run_id)
        assert last(sim) == (180_000, "succeeded")


def test_an_earlier_slots_end_does_not_pass_for_the_last_ones():
    with Rig(declare(), runs=None) as sim:
        sim.schedule("a", "w", every_minute(max_runtime=10))
        sim.finish(sim.at(120).admissions()[0].run_id)
        assert last(sim) == (120_000, "started")


def test_it_outlasts_deploys_and_shows_when_the_code_refuses_it():
    without = App("rules")
    without.external("handler")
    with Rig(declare(Report, schedule=Schedule("0 0 1 1 *"))) as sim:
        sim.schedule("a", "w", every_minute({"n": 1}))
        sim.at(70).deploy(declare(Stricter))
        assert last(sim.at(120)) == (120_000, "rejected")
        assert "needed" in listed(sim)[0]["last_reason"]
        sim.deploy(without)
        assert last(sim.at(180)) == (180_000, "rejected")
        sim.deploy(declare(Report))
        assert last(sim.at(240)) == (240_000, "succeeded")
        assert listed(sim)[0]["last_reason"] is None
        assert times(sim) == [60, 240]


def test_a_pause_holds_one_slot_and_the_others_overlap():
    with Rig(declare()) as sim:
        for tenant in ("acme", "bolt"):
            sim.schedule("a", "w", every_minute(), tenant=tenant)
        sim.pause("w", tenant="acme")
        sim.at(200).unpause("w", tenant="acme")
        sim.at(240)
        assert [it.at / 1000 for it in sim.admissions() if it.tenant == "acme"] == [200, 240]
        assert sum(it.tenant == "bolt" for it in sim.admissions()) == 4


def test_the_payload_of_an_encrypted_workflow_is_sealed_from_the_client_on():
    app = declare(Report, encrypt=True, settings={"encryption_keys": [new_key()]})
    with Rig(app) as sim:
        sent, feed = [], sim._engine.feed
        sim._engine.feed = lambda *record: sent.append(record[2]) or feed(*record)
        sim.schedule("a", "w", every_minute({"org": "hush"}))
        assert b"$sealed" in sent[0]
        assert send(sim, schedule_id="b", payload={"org": "hush"}).status == "confirmed"
        assert times(sim.at(60)) == [60, 60]
        rows = [value for it in sim.stored() for value in it.rows.values()]
        assert not any(b"hush" in each for each in [sent[0], *rows])
        assert "hush" not in repr(sim.records())


def test_erase_deletes_a_tenants_schedules_and_leaves_the_others():
    with Rig(declare(Report), runs=500) as sim:
        for tenant in ("doomed", "bolt"):
            sim.schedule("a", "w", every_minute({"org": tenant}, overlap="buffer"), tenant=tenant)
        assert sim.at(130).erase("doomed").result["schedules"] == 1
        rows = [key + value for it in sim.stored() for key, value in it.rows.items()]
        assert not any(b"doomed" in each for each in rows)
        assert [it.tenant for it in sim.at(600).admissions()[2:]] == ["bolt"]
        assert sim.schedule("a", "w", every_minute(), tenant="doomed").status == "confirmed"


def test_a_schedule_follows_the_tenant_that_a_deploy_reads_from_its_payload():
    with Rig(declare(Report), runs=500) as sim:
        sim.schedule("a", "w", every_minute({"org": "acme"}, overlap="cancel_other"))
        sim.deploy(declare(Report, tenant="org"))
        assert [(it.tenant, it.status) for it in sim.at(130).outcomes()] == [("acme", "cancelled")]
        assert sim.erase("acme").result["schedules"] == 1
        assert times(sim.at(300)) == [60, 120]
        assert sim.unschedule("a").status == "not_found"
        assert sim.erase("acme").result["schedules"] == 0


def test_schedules_go_on_through_a_repartition():
    with Rig(declare(), runs=90) as sim:
        for name in "abcdef":
            sim.schedule(name, "w", every_minute(), tenant="acme")
        sim.at(70).repartition(3)
        assert sim.unschedule("f").status == "confirmed"
        assert sorted(fired(sim.at(200))[6:]) == [(name, 180) for name in "abcde"]


@pytest.mark.parametrize("name", "abcdef")
def test_a_repartition_keeps_the_order_of_requests_that_are_under_way(name):
    with Rig(declare(), instant=False) as sim:
        with sim.unread():
            send_unread = {"schedule_id": name, "workflow": "w", "cron": MINUTELY}
            for op, hops in (("schedule", 1), ("unschedule", 0)):
                sim._engine.feed("controls", name, msgspec.json.encode(send_unread | {"op": op}))
                sim.deliver(hops)
            sim.repartition(1)
        assert listed(sim) == []


def test_a_client_that_has_the_key_reads_why_a_slot_was_rejected():
    secret = {"encrypt": True, "settings": {"encryption_keys": [new_key()]}}
    with Rig(declare(Report, **secret)) as sim:
        sim.schedule("a", "w", every_minute({"n": 1}))
        sim.deploy(declare(Stricter, **secret))
        assert "needed" in listed(sim.at(60))[0]["last_reason"]


def failed_first_slot(declared, **options):
    schedule = every_minute(**options)
    sim = Rig(declare(Report, **{"schedule": schedule} if declared else {}), runs=None)
    if not declared:
        sim.schedule("a", "w", schedule, tenant="acme")
    sim.finish(run_id := sim.at(70).admissions()[0].run_id, status="failed")
    assert last(sim) == (60_000, "failed")
    return sim, run_id


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    ("options", "admitted", "status"),
    [
        ({"overlap": "skip"}, [60, 70, 180], "succeeded"),
        ({"overlap": "buffer"}, [60, 70, 130], "started"),
        ({"max_runtime": "30s"}, [60, 70, 120, 180], "started"),
    ],
)
def test_a_restarted_run_counts_as_overlap(declared, options, admitted, status):
    sim, run_id = failed_first_slot(declared, **options)
    with sim:
        sim.restart(run_id)
        assert last(sim) == (60_000, "started") and listed(sim)[0]["active_slot"] == 60_000
        sim.at(130).finish(run_id, generation=2)
        assert last(sim)[1] == status and times(sim.at(190)) == admitted


@pytest.mark.parametrize("declared", [False, True])
def test_so_does_one_of_an_earlier_slot_which_leaves_the_last_status_alone(declared):
    sim, run_id = failed_first_slot(declared)
    with sim:
        sim.at(130).restart(run_id)
        sim.finish(sim.admissions()[1].run_id)
        sim.at(190).finish(run_id, generation=2, status="failed")
        assert last(sim) == (120_000, "succeeded") and times(sim.at(250)) == [60, 120, 130, 240]


@pytest.mark.parametrize("declared", [False, True])
def test_cancel_other_cancels_a_restarted_run(declared):
    sim, run_id = failed_first_slot(declared, overlap="cancel_other")
    with sim:
        sim.restart(run_id)
        assert sim.at(125).describe(run_id).result["stopping"] == "overlap"
        assert times(sim) == [60, 70, 120]


def test_a_restart_that_is_given_up_counts_no_longer():
    sim, run_id = failed_first_slot(declared=False)
    with sim:
        sim.pause("w")
        sim.restart(run_id)
        sim.at(130).cancel(run_id)
        sim.unpause("w")
        assert last(sim) == (60_000, "failed") and times(sim.at(190)) == [60, 180]
