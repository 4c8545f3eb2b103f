"""Hypothesis strategies for apps and their traffic, and the player of both."""

import os
from dataclasses import dataclass, replace
from functools import partial

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.rules.rig import Rig
from tests.support.oversize import oversize_runs
from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    Fair,
    RateLimit,
    Singleton,
    Throttle,
)
from tidegate.interface.handles import StartName

KEEP_S = 100_000  # longer than any traffic takes


def seeded(examples):
    """The same examples each time. TIDEGATE_TEST_EXAMPLES=50 tries 50 times as many, at random."""
    times = int(os.environ.get("TIDEGATE_TEST_EXAMPLES", "1"))
    return settings(
        max_examples=examples * times,
        derandomize=times == 1,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def maybe(strategy):
    return st.none() | strategy


def one_of(*values):
    return st.sampled_from(values)


seconds, limits = one_of(1, 2, 3, 5, 10), st.integers(1, 3)
DOC = ("tenant", "doc")


def same_doc(event, payload):
    return event["doc"] == payload["doc"]


def cost_of(payload):
    return 1 + payload["rev"] % 2


def weight_of(payload):
    return 1 + 2 * (payload["tenant"] == "t")


costs = one_of(None, None, cost_of, 2)
shares = one_of(None, None, "tenant", Fair("tenant", weight_of))
most_waiting = one_of(None, None, None, 0, 2)


@st.composite
def controls(draw, pools):
    """One workflow's options. `pools` are the limits that it may share."""
    batch = draw(
        maybe(
            st.builds(
                Batch, st.integers(1, 4), seconds, one_of(None, "tenant", DOC), maybe(seconds)
            )
        )
    )
    if batch and draw(st.booleans()):
        batch = replace(batch, cost=cost_of, max_cost=3)
    quotas = {"cost": costs, "max_waiting": most_waiting}
    quotas["fair"] = st.none() if batch and not batch.key else shares
    keys = one_of(
        *{None: [None], "tenant": [None, "tenant"]}.get(
            batch.key if batch else DOC, [None, "tenant", DOC]
        )
    )
    any_keys = one_of(None, "tenant", "doc", DOC)
    options = {
        "debounce": st.builds(Debounce, seconds, any_keys, maybe(seconds)),
        "idempotency_key": one_of("rev", ("doc", "rev")),
        "rate_limit": st.lists(st.builds(RateLimit, limits, seconds, keys, cost=costs), max_size=2),
        "singleton": st.builds(Singleton, one_of("skip", "cancel"), keys),
        "concurrency": st.lists(st.builds(Concurrency, limits, keys, **quotas), max_size=2),
        "throttle": st.lists(st.builds(Throttle, limits, seconds, keys, **quotas), max_size=2),
        "priority": st.just("rev"),
        "start_timeout": one_of(4, 15),
        "finish_timeout": one_of(4, 15),
        "cancel_on": st.lists(
            st.builds(CancelOn, st.just("gone"), st.just("doc"), within=maybe(seconds))
            | st.builds(CancelOn, st.just("gone"), one_of(None, "doc"), st.just(same_doc)),
            max_size=2,
        ),
        "on_failure": st.just("handler"),
    }
    chosen = draw(st.fixed_dictionaries({}, optional=options))
    if "debounce" in chosen and "start_timeout" in chosen:  # one that no start can meet is refused
        chosen["start_timeout"] += chosen["debounce"].period + (batch.timeout if batch else 0)
    for pool in pools:
        if (batch is None or pool.key is None) and draw(st.booleans()):
            kind = type(pool).__name__.lower()
            own = replace(pool, cost=draw(costs), fair=draw(quotas["fair"]))
            chosen[kind] = [*chosen.get(kind, ()), own]
    return {"batch": batch, **chosen}


@st.composite
def nested_limits(draw):
    """A limit of either kind on the document, the tenant and everyone, written in any order."""
    options = {"concurrency": [], "throttle": []}
    for key, limit in draw(st.permutations([(DOC, 1), ("tenant", 2), (None, 3)])):
        it = draw(st.just(Concurrency(limit, key)) | seconds.map(partial(Throttle, limit, key=key)))
        options[type(it).__name__.lower()].append(it)
    return options


@st.composite
def crossing_limits(draw):
    """Two or three limits whose keys need not nest, with priorities and fair shares."""
    options = {"concurrency": [], "throttle": [], "priority": draw(one_of(None, "rev"))}
    for key in draw(st.lists(one_of(None, "tenant", "doc"), min_size=2, max_size=3)):
        it = draw(
            st.builds(Concurrency, limits, st.just(key), fair=shares)
            | st.builds(Throttle, limits, seconds, st.just(key), fair=shares)
        )
        options[type(it).__name__.lower()].append(it)
    return options


@st.composite
def workflows(draw):
    key = one_of(None, "tenant")
    pools = [
        draw(st.builds(Concurrency, limits, key, st.just("slots"))),
        draw(st.builds(Throttle, limits, seconds, key, st.just("calls"))),
    ]
    return {name: draw(controls(pools)) for name in draw(one_of("w", "wv"))}


def app_of(declared):
    app = App("drawn", keep_runs=KEEP_S, abandon_after=20)
    app.event("gone", key="doc", keep=60)
    app.external("handler", rate_limit=RateLimit(2, 3))
    for name, options in declared.items():
        app.external(name, dict, **options)
    return app


@dataclass
class Go:
    workflow: str
    tenant: str
    doc: int
    rev: int
    runs: int
    delay: int | None
    kafka_key: str | None


gos = st.builds(
    Go,
    one_of("w", "w", "v"),
    one_of("t", "u"),
    st.integers(0, 2),
    st.integers(0, 3),
    one_of(0, 1, 3, 7, 20),
    one_of(None, None, None, 2, 5),
    one_of(None, "x", "y"),
)
waits = st.tuples(st.just("wait"), one_of(0.001, 1, 1, 2, 5, 12))
_earlier = st.integers(-1, 5)  # how many starts ago; -1 is the next
_starts = st.tuples(st.just("go"), st.lists(gos, min_size=1, max_size=4))
_others = st.one_of(
    st.tuples(st.just("again"), st.integers(0, 5)),
    st.tuples(st.just("event"), st.tuples(st.integers(0, 2), one_of(None, "t", "u"))),
    st.tuples(one_of("cancel", "terminate", "describe", "result", "fail", "restart"), _earlier),
    st.tuples(one_of("pause", "unpause"), one_of(None, "t")),
    st.tuples(st.just("erase"), st.just("u")),
    st.tuples(st.just("set_limit"), st.tuples(limits, one_of(None, "t"), one_of(0, 1, 4), seconds)),
    st.tuples(st.just("list"), one_of("runs", "waiting", "keys", "counts")),
)
inputs = st.one_of(_starts, _starts.map(tuple), _others.map(tuple))
_restarts = st.tuples(st.just("restart_node"), st.none())
actions = st.one_of(inputs.map(tuple), inputs.map(tuple), waits, waits.map(tuple), _restarts)


class Player:
    """Sends raw records and awaits no reply, so several inputs can be under way at once."""

    def __init__(self, declared, **how):
        self.rig, self._names = Rig(app_of(declared), **how), list(declared)
        self._starts, self._requests = [], 0

    def play(self, kind, detail):
        rig = self.rig
        match kind:
            case "go":
                for each in detail:
                    self._start(each)
            case "again" if self._starts:
                rig.send("starts", self._starts[~detail % len(self._starts)], key="other")
            case "wait":
                rig.advance(detail)
            case "event":
                rig.emit("gone", {"doc": detail[0]}, tenant=detail[1])
            case "erase":
                self._request(kind, tenant=detail)
            case "pause" | "unpause":
                self._request(kind, workflow="w", tenant=detail)
            case "set_limit":
                self._set_limit(*detail)
            case "list":
                self._request(kind, kind=detail)
            case "restart_node":
                rig.restart_node()
            case "repartition":
                rig.repartition(detail)
            case "deploy":
                rig.deploy(app_of(detail))
            case "deliver":
                rig.deliver(*detail)
            case "together":
                with rig.unread():
                    for each in detail:
                        self.play(*each)
            case "fail":
                runs = sorted(rig.admissions(), key=lambda it: (it.workflow, it.start_id))
                for it in [it for it in runs if it.start_id == self._target(detail)["start_id"]]:
                    self._request("finish", run_id=it.run_id, status="failed", cost=detail + 1)
            case "cancel" | "terminate" | "describe" | "result" | "restart":
                self._request(kind, **self._target(detail))

    def _start(self, go):
        start_id = f"s{len(self._starts)}"
        record = {
            "workflow": go.workflow if go.workflow in self._names else "w",
            "id": start_id,
            "payload": {"tenant": go.tenant, "doc": go.doc, "rev": go.rev},
            "tenant": go.tenant,
            "delay": go.delay,
        }
        self._starts.append(record)
        self.rig._note_duration(StartName(record["workflow"], start_id, go.tenant or ""), go.runs)
        self.rig.send("starts", record, key=go.kafka_key)

    def _set_limit(self, which, key, limit, duration):
        flow = self.rig.auditor.versions("w")[-1]
        if declared := flow.permits + flow.rates:
            name = declared[which % len(declared)].name
            self._request("set_limit", name=name, key=key, limit=limit, duration=duration)

    def _target(self, ago):
        index = max(0, len(self._starts) - 1 - ago)
        known = index < len(self._starts)
        return {
            "workflow": self._starts[index]["workflow"] if known else "w",
            "start_id": f"s{index}",
        }

    def _request(self, op, **fields):
        self._requests += 1
        self.rig.send("controls", {"op": op, "id": f"q{self._requests}", **fields})

    def finish(self):
        """Work everything off, audit it, and let retention pass."""
        self.play("unpause", None)
        self.play("unpause", "t")
        self.rig.advance(KEEP_S / 4)
        while stuck := oversize_runs(self.rig.stored()):
            for run_id in stuck:
                self._request("terminate", run_id=run_id)
            self.rig.advance(60)
        self.rig.advance(KEEP_S / 4)
        self.rig.drain()
        assert not (rows := self.rig.unsaved_rows()), rows
        self.rig.advance(8 * KEEP_S)  # an erase keeps a timer for a week
        assert not (rows := self.rig.leftovers()), rows
        self.rig.close()
