"""Keys, bad records, the limits on sizes, and what is kept for how long."""

import json

import pytest
from pydantic import BaseModel

from tests.rules.rig import Rig, declare
from tidegate import Batch, CancelOn, Concurrency, Debounce, RateLimit, Singleton, Throttle
from tidegate.schemas.commands import ClaimId
from tidegate.schemas.limits import RECORD_BYTES

KIB, DAY = 1024, 86_400
KEYED = {
    "debounce": lambda key: Debounce(1, key),
    "batch": lambda key: Batch(2, 1, key),
    "idempotency_key": lambda key: key,
    "rate_limit": lambda key: RateLimit(1, 1, key),
    "singleton": lambda key: Singleton("skip", key),
    "concurrency": lambda key: Concurrency(1, key),
    "throttle": lambda key: Throttle(1, 1, key),
    "cancel_on": lambda key: CancelOn("gone", key),
}


def send(sim, start_id, payload, **fields):
    sim.send("starts", {"workflow": "w", "id": start_id, "payload": payload, **fields})


@pytest.mark.parametrize("control", KEYED)
@pytest.mark.parametrize("key", ["user.id", lambda it: it["user"]["id"]])
def test_a_missing_null_or_raising_key_is_rejected_by_name_and_a_false_one_is_a_key(control, key):
    with Rig(declare(**{control: KEYED[control](key)})) as sim:
        send(sim, "missing", {})
        for name, value in {"null": None, "empty": "", "false": False, "zero": 0}.items():
            send(sim, name, {"user": {"id": value}})
        statuses = {name: status for name, (status, _) in sim.drain().fates().items()}
        assert statuses.pop("missing") == statuses.pop("null") == "rejected"
        assert statuses == dict.fromkeys(["empty", "false", "zero"], "admitted")
        reasons = [it.reason for it in sim.records("dead-letters")]
        assert [it.startswith(f"workflow 'w': {control}") for it in reasons] == [True, True]


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ((42, "x"), ("42", "x"), True),
        (("a:b", "c"), ("a", "b:c"), False),
        (('a","b', ""), ("a", 'b","'), False),
    ],
)
def test_key_parts_compare_as_text_and_never_run_together(first, second, same):
    with Rig(declare(idempotency_key=("a", "b"))) as sim:
        for name, (a, b) in {"first": first, "second": second}.items():
            sim.go(name, a=a, b=b)
        assert sim.receipt("second").status == ("duplicate" if same else "admitted")


def test_a_key_is_evaluated_once_on_the_validated_payload():
    class Order(BaseModel):
        n: int = 7

    seen = []
    with Rig(
        declare(Order, concurrency=Concurrency(1, key=lambda it: seen.append(it) or it.n))
    ) as sim:
        send(sim, "s", {})
        assert (seen, sim.outcomes()[0].key) == ([Order(n=7)], "7")


def test_bad_records_are_dead_letters_once_and_the_partition_goes_on():
    with Rig(declare()) as sim:
        sim.go("before")
        bad = [None, b"not json", b"[1]", b'{"workflow": "w", "payload": {}, "id": ""}']
        for value in bad:
            sim.send("starts", value)
        sim.restart_node()
        sim.go("after")
        assert sim.drain().ran() == [("before", 0), ("after", 0)]
        assert [it.value for it in sim.records("dead-letters")] == bad


@pytest.mark.parametrize(
    ("payload", "fields", "reason"),
    [
        ({"k": 1, "text": "x" * 512 * KIB}, {}, "over the limit of 512 KiB"),
        ({"k": 1, "deep": json.loads("[" * 64 + "]" * 64)}, {}, "deeper than the limit of 64"),
        ({"k": "é" * 513}, {}, "over the limit of 1 KiB"),
        ([], {}, "not a valid dict"),
        ({"k": 1}, {"delay": "soon"}, "delay: 'soon' is not a duration"),
        ({"k": 1}, {"at": "2030-01-01T00:00:00"}, "has no time zone"),
        ({"k": 1}, {"at": 5, "delay": 5}, "not both"),
    ],
    ids=range(7),
)
def test_a_rejected_start_says_why_and_can_be_sent_again_under_its_id(payload, fields, reason):
    with Rig(declare(concurrency=Concurrency(1, key="k")), instant=False) as sim:
        send(sim, "s", payload, **fields)
        assert reason in sim.receipt("s").reason == sim.records("dead-letters")[0].reason
        assert sim.describe("w", "s").result["state"] == "rejected"
        sim.go("s")
        assert [it.status for it in sim.receipts()] == ["rejected", "admitted"]


def test_a_start_exactly_at_the_limits_runs():
    payload = {"k": "k" * KIB, "deep": json.loads("[" * 63 + "]" * 63), "text": ""}
    payload["text"] = "x" * (512 * KIB - len(json.dumps(payload, separators=(",", ":"))))
    with Rig(declare(concurrency=Concurrency(1, key="k"))) as sim:
        send(sim, "s", payload)
        assert sim.admissions()[0].payload == payload


def test_a_batch_may_hold_ten_thousand_items():
    with Rig(declare(batch=Batch(10_000, 5)), instant=False) as sim:
        sim.start_many("w", [{"n": n} for n in range(10_001)])
        assert [it.collapsed for it in sim.at(5).admissions()] == [10_000, 1]


def test_an_output_over_the_limit_is_refused_and_an_error_message_is_cut():
    with Rig(declare(), runs=None) as sim:
        sim.go("s")
        report = {"op": "finish", "run_id": sim.run_id("s"), "status": "failed"}
        sim.send("controls", {**report, "id": "q", "output": "x" * 512 * KIB})
        assert "over the limit of 512 KiB" in sim.records("replies")[0].reason
        sim.send("controls", {**report, "error": {"type": "E", "message": "m" * 5000}})
        assert sim.outcomes()[0].error.message == "m" * 1024


def test_runs_ids_events_and_requests_are_forgotten_each_in_its_time():
    app = declare(concurrency=Concurrency(1, key="k"), settings={"keep_runs": "3d"})
    with Rig(app, runs=10) as sim:
        sim.go("s")
        sim.emit("gone", {"k": "a"}, id="e")
        sim.terminate("w", "s", id="q")

        def tables():
            return {name[0] for name, _ in sim.leftovers()}

        assert sim.at(DAY - 1) and tables() == set("TaeEf=$*")
        assert sim.at(DAY) and tables() == set("Tef=$*")
        assert [row.payload for name, row in sim.leftovers() if name[0] == "e"] == [b"", b""]
        assert sim.at(3 * DAY - 1).describe("w", "s").status == "confirmed"
        assert sim.at(3 * DAY).describe("w", "s").status == "not_found"
        assert tables() == set("Te")  # that an event came is known for `keep_runs` after its `keep`
        assert sim.at(4 * DAY).leftovers() == []


def test_an_id_that_is_repeated_just_as_it_is_forgotten_is_free_afterwards():
    sim = Rig(declare(concurrency=Concurrency(1, key="k"), settings={"keep_runs": 10}))
    sim.go("s")
    with sim.unread():
        sim.go("s")
        (log,) = [it for it in sim.node.effects.commands.values() if type(it[-1]) is ClaimId]
        slow_claim = log.pop()
    sim.at(10).node.effects.send(slow_claim)
    assert sim.at(11).leftovers() == []
    sim.go("s")
    assert sim.ran() == [("s", 0), ("s", 11)]


def largest_row(sim):
    sim.node.flush()
    return max(len(value) for each in sim.node.backings for value in each.rows.values())


def test_messages_that_await_their_start_cannot_outgrow_a_record():
    signal = {"op": "signal", "workflow": "w", "start_id": "s", "name": "n"}
    with Rig(declare()) as sim:
        with sim.unread():
            for n in range(20):
                sim.send("controls", {**signal, "id": f"q{n}", "payload": "x" * 500 * KIB})
            sim.node.settle()
            assert largest_row(sim) < RECORD_BYTES
        assert "too many requests await start 's'" in sim.records("replies")[0].reason
        assert len(sim.drain().records("replies")) == 20


def test_those_who_await_the_items_of_a_batch_cannot_outgrow_a_record():
    with Rig(declare(batch=Batch(100, 5)), runs=10) as sim:
        sim.go(*map(str, range(90)))
        with sim.unread():
            for n in range(9000):
                request = {"op": "result", "workflow": "w", "start_id": str(n % 90)}
                sim.send("controls", {**request, "id": f"{n:01000}"})
        assert largest_row(sim.at(5)) < RECORD_BYTES
        assert {it.status for it in sim.drain().records("replies")} == {"confirmed", "rejected"}


def test_the_pauses_of_tenants_cannot_outgrow_a_record():
    with Rig(declare(), partitions=1) as sim:
        replies = [sim.pause("w", tenant=str(n), reason="\N{FIRE}" * 1024) for n in range(300)]
        assert "too many tenants are paused" in replies[-1].reason
        assert sim.pause("w").status == "confirmed"
