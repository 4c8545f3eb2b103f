"""What was sent before the sample was taken, what is sent after, and how it all has to end."""

from collections import Counter

from tidegate import Admission, DeadLetter, Outcome, Receipt, Reply

BEGAN = "2025-01-01T00:00:00Z"
PARTITIONS = 3


def start(workflow, start_id, delay=None, **payload):
    return "starts", {"workflow": workflow, "id": start_id, "payload": payload, "delay": delay}


def control(op, **fields):
    return "controls", {"op": op, **fields}


def signal(name, n, **fields):
    target = {"workflow": "signalled", "start_id": "signalled"}
    return control("signal", **target, name=name, payload={"n": n}, **fields)


# Sent again afterwards, since format 1 had no fair shares.
SHARED = [start("shared", f"share-{n}", n=n) for n in (1, 2)]
# Each is worked off before the next.
SETTLED = [
    start("plain", "done", n=1),
    start("plain", "delayed", delay=1, n=2),
    start("debounced", "replaced", n=1),
    start("debounced", "debounced", n=2),
    start("batched", "item-1", n=1),
    start("batched", "item-2", n=2),
    start("throttled", "passed", n=1),
    start("throttled", "throttled", n=2),
    *SHARED,
    start("rated", "allowed", n=1),
    control("pause", workflow="paused", id="pause"),
    control("set_limit", name="throttle/throttled()", limit=1),
    control("schedule", schedule_id="leap", workflow="scheduled", cron="0 0 29 2 *"),
    start("paused", "paused", n=3),
    start("watched", "watched", delay="36500d", key="doomed"),
    start("outside", "outside"),
    start("stepped", "holder"),
    start("stepped", "queued"),
    start("sleepy", "large", text="x" * 5000),
    start("retried", "retried"),
    start("signalled", "signalled"),
    signal("early", 4, id="early"),
    ("events", {"name": "news", "id": "kept", "payload": {"key": "other"}}),
    start("listening", "listening"),
    start("parent", "parent", n=5),
    start("budgeted", "budgeted"),
    start("parked", "parked"),
    ("starts", {"workflow": "plain", "id": "bad", "payload": {"n": "one"}}),
]
# Sent when the worker is full.
UNSERVED = [start("plain", "ready", n=6)]
# Caught after their first hop.
IN_FLIGHT = [
    control("list", id="list"),
    control("erase", tenant="nobody"),
    start("watched", "gated", n=7),
    start("plain", "spilled", n=8),
]
# Through intake, and no further.
UNREAD = [start("plain", "unread", n=9)]


def afterwards(records):
    [outside] = [each for each in _of(Admission, records) if each.start_id == "outside"]
    return [
        start("plain", "duplicate", n=1),
        start("plain", "done", n=1),
        *SHARED,
        start("rated", "dropped"),
        control("unpause", workflow="paused", id="unpause"),
        ("events", {"name": "stop", "payload": {"key": "doomed"}}),
        ("events", {"name": "news", "payload": {"n": 10}}),
        control("finish", run_id=outside.run_id, status="succeeded", output="reported"),
        control("resume", workflow="parked", start_id="parked"),
    ]


OUTPUTS = {
    "done": 1,
    "delayed": 2,
    "debounced": 2,
    "item-1": [1, 2],
    "item-2": [1, 2],
    "passed": 1,
    "throttled": 2,
    "share-1": 1,
    "share-2": 2,
    "allowed": 1,
    "paused": 3,
    "outside": "reported",
    "holder": ["first earlier", "last later"],
    "queued": ["first later", "last later"],
    "large": 5000,
    "retried": "mended",
    "signalled": [4, 11],
    "listening": 10,
    "parent": [5, 3],
    "budgeted": "afforded",
    "parked": "resumed",
    "ready": 6,
    "gated": 7,
    "spilled": 8,
    "unread": 9,
}
NOT_ADMITTED = {
    "replaced": "superseded",
    "watched": "cancelled",
    "bad": "rejected",
    "duplicate": "duplicate",
    "dropped": "dropped",
}
REQUESTS = ["early", "list", "pause", "unpause"]


def has_ended(records):
    ended = {each.run_id for each in _of(Outcome, records)} | {None}
    settled = {each.start_id for each in _of(Receipt, records) if each.run_id in ended}
    return settled >= {*OUTPUTS, *NOT_ADMITTED} and len(_of(Reply, records)) >= len(REQUESTS)


def check_ending(records):
    """Takes the outputs in the sample, and all that followed."""
    receipts, outcomes = _of(Receipt, records), _of(Outcome, records)
    assert set(Counter(each.start_id for each in receipts).values()) == {1}
    runs = Counter({each.run_id for each in receipts if each.status == "admitted"})
    assert Counter(each.run_id for each in _of(Admission, records)) == runs
    assert Counter(each.run_id for each in outcomes) == runs
    assert {each.status for each in outcomes} == {"succeeded"}

    output_of = {each.run_id: each.output for each in outcomes}
    admitted = {it.start_id: output_of[it.run_id] for it in receipts if it.status == "admitted"}
    assert {start_id: admitted.get(start_id) for start_id in OUTPUTS} == OUTPUTS
    assert len(admitted) == len(OUTPUTS) + 2  # and the two children
    assert {it.start_id: it.status for it in receipts if it.status != "admitted"} == NOT_ADMITTED
    replies = sorted((each.request_id, each.status) for each in _of(Reply, records))
    assert replies == [(request_id, "confirmed") for request_id in REQUESTS]
    assert len(_of(DeadLetter, records)) == 1


def _of(kind, records):
    """Without the schedule's, which fires or not by the date."""
    found = [each for each in records if type(each) is kind]
    return [each for each in found if getattr(each, "workflow", None) != "scheduled"]
