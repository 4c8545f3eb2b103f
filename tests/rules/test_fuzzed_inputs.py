"""No input record can stop a partition, whatever it finds there. A simulation hides no error."""

from collections import Counter

import msgspec
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.formats import story
from tests.formats.app import make_app
from tidegate import Simulation
from tidegate.processors.requests.listing import KINDS, RUN_STATES
from tidegate.schemas.codecs import Codec
from tidegate.topology.intake.requests import OPS

APP = make_app(later=False)
TARGETS = [(it["workflow"], it["id"]) for topic, it in story.SETTLED if topic == "starts"]
WORKFLOWS = st.sampled_from(sorted(APP.catalog.workflows))

EDGES = [
    "",
    " ",
    "\0",
    "\x1e",
    "\x1f",
    "\U0010ffff",
    "é" * 512,
    "x" * 1025,
    "/",
    ":",
    "-1",
    "0" * 20,
]
TEXT = st.sampled_from([*EDGES, "f" * 40 + "x", "st-ffffffff-"]) | st.text(max_size=12)
WHOLE = st.sampled_from([0, 1, 2, -1, 1000, 2**31 - 1, 2**31, 2**63, 2**64, 10**30])
NUMBER = WHOLE | st.floats(allow_nan=False, allow_infinity=False)
ANY = st.recursive(
    st.none() | st.booleans() | NUMBER | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
SEALED = st.fixed_dictionaries({"$sealed": TEXT})
PAYLOAD = st.fixed_dictionaries({}, optional={"key": TEXT, "n": WHOLE, "text": TEXT})


def words(*these):
    return st.sampled_from(these)


# For each field, what gets past intake, and what may not.
FIELDS = {
    "id": TEXT,
    "reason": TEXT,
    "by": TEXT,
    "tenant": TEXT,
    "workflow": WORKFLOWS | TEXT,
    "run_id": TEXT,
    "start_id": TEXT,
    "idempotency_key": ANY,
    "generation": WHOLE,
    "status": words("succeeded", "failed", "cancelled", *RUN_STATES) | TEXT,
    "output": ANY | SEALED,
    "error": st.fixed_dictionaries({}, optional={"type": TEXT, "message": TEXT}),
    "executor": TEXT,
    "name": words("early", "late", "news", "stop") | TEXT,
    "payload": PAYLOAD | ANY | SEALED,
    "from_step": words("first", "flaky") | TEXT,
    "budget": words("tokens") | TEXT,
    "kind": words(*KINDS) | TEXT,
    "limit": WHOLE,
    "cursor": TEXT,
    "at": NUMBER | words("9999-12-31T23:59:59Z") | TEXT,
    "delay": NUMBER | words("9" * 99 + "w") | TEXT,
    "context": ANY,
}
SOUND = {"executor": "e", "name": "late", "payload": {}, "budget": "tokens"}
A_LIMIT = {"name": "throttle/pool:tokens"}
NEEDED = {"trends": {"since": "1h"}, "queue": A_LIMIT, "shares": A_LIMIT}  # by a kind of list


@st.composite
def inputs(draw):
    """A record that would work, with up to three fields changed."""
    op = draw(words(*OPS, "list", "list", "start", "start", "event"))
    workflow, start_id = draw(st.sampled_from(TARGETS))
    record = {**SOUND, "op": op, "workflow": workflow, "start_id": start_id}
    if op == "list":
        kind = draw(words(*KINDS))
        record |= {"kind": kind, "cursor": draw(TEXT), "name": None, **NEEDED.get(kind, {})}
    elif op == "finish":
        record["status"] = draw(words("succeeded", "failed", "cancelled"))
    elif op == "event":
        record["name"] = draw(words("news", "stop"))
    for name in draw(st.lists(words(*FIELDS), max_size=3)):
        record[name] = draw(FIELDS[name] if draw(st.integers(0, 9)) else ANY)
    by_run = op in ("finish", "heartbeat") or draw(st.booleans())
    return {"start": "starts", "event": "events"}.get(op, "controls"), record, by_run


@settings(max_examples=20, deadline=None, phases=[Phase.generate])  # shrinking takes minutes
@given(st.lists(inputs(), min_size=20, max_size=40))
def test_no_field_of_any_op_stops_a_partition_or_doubles_anything(records):
    with Simulation(APP, partitions=2, start=story.BEGAN) as sim:
        for topic, value in story.SETTLED:
            sim.send(topic, value)
        runs = {each.start_id: each.run_id for each in sim.admissions()}
        for number, (topic, record, by_run) in enumerate(records):
            target = {"run_id": runs.get(str(record["start_id"]))} if by_run else {}
            sim.send(topic, {"id": f"r{number}", **target, **record})
            if number % 10 == 9:
                sim.restart_node()  # every row has to be written, and read again
                sim.advance("400ms")
        sim.advance(3)
        sim.restart_node()
        assert all(sim.list(kind, **NEEDED.get(kind, {})).status == "confirmed" for kind in KINDS)
        sim.unpause("plain")
        assert sim.start("plain", {"n": 12345}).result(timeout=1) == 12345

        settled = [(it.workflow, it.start_id) for it in sim.receipts() if it.status != "rejected"]
        ended = [(it.run_id, it.generation) for it in sim.outcomes()]
        assert set(Counter(settled + ended).values()) == {1}
        for record in sim.records():
            assert Codec("sample").write(record) and msgspec.json.encode(record)
