"""A function of the app that never returns is interrupted, and its record is refused."""

import json
import re
import signal
import socket
import threading
import time
from collections import deque

import pytest
from pydantic import BaseModel, field_validator

from tidegate import App, CancelOn, Concurrency, Schedule
from tidegate.schemas import asks
from tidegate.schemas.codecs import Codec
from tidegate.schemas.effects import Effects
from tidegate.schemas.records import DeadLetter, LedgerEntry, Receipt
from tidegate.schemas.starts import RoutedEvent, SlotOf, Watch
from tidegate.schemas.stored import dump
from tidegate.topology.engine.assigned import InputBuffer
from tidegate.topology.engine.inputs import InputReader
from tidegate.topology.intake import watchdog as module
from tidegate.topology.node import SystemClock
from tidegate.topology.ports import Fetched


def spin():
    while True:
        pass


def retry():
    while True:
        try:
            time.sleep(100)
        except Exception:
            continue


def receive():
    one, other = socket.socketpair()
    with one, other:
        one.recv(1)


HANGS = {
    "spin": spin,
    "retry": retry,
    "socket": receive,
    "lock": lambda: threading.Event().wait(),
    "regex": lambda: re.match(r"(a+)+$", "a" * 100 + "b"),
    "slow": lambda: time.sleep(0.02),
    "": lambda: None,
}


class Job(BaseModel):
    key: str = ""
    priority: str = ""
    tenant: str = ""
    validator: str = ""

    @field_validator("validator")
    @classmethod
    def check(cls, how):
        HANGS[how]()
        return how


@pytest.fixture
def read(monkeypatch):
    """Gives the effects of some records, and how many times intake had to be called."""
    monkeypatch.setattr(module, "TICK_S", 0.01)
    monkeypatch.setattr(module, "PATIENCE_S", 0.3)
    monkeypatch.setattr(module, "SHORT_PATIENCE_S", 0.1)
    monkeypatch.setattr(module.watchdog, "_suspects", {})
    app = App("patient")
    app.event("gone")
    app.external(
        "w",
        Job,
        concurrency=Concurrency(1, key=lambda job: HANGS[job.key]() or "k"),
        priority=lambda job: HANGS[job.priority]() or 1,
        tenant=lambda job: HANGS[job.tenant]() or "t",
        cancel_on=CancelOn("gone", match=lambda event, job: HANGS[job.key]() or True),
        schedule=Schedule("0 * * * *", "UTC", lambda slot: spin()),
    )
    reader = InputReader(app.catalog, Codec("patient", "json"), SystemClock(), False, lambda *_: 0)

    def read(topic, *values):
        records = deque(Fetched(n, None, value, 0, None) for n, value in enumerate(values))
        buffer, effects, calls = InputBuffer((topic, 0), 0, 0, records), Effects(1), 0
        with module.watchdog.installed():
            while buffer.records:
                reader.take_some(buffer, effects, 64)
                calls += 1
        assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
        return effects, calls

    return read


def start(start_id, **payload):
    return json.dumps({"workflow": "w", "id": start_id, "payload": payload}).encode()


def of(kind, effects):
    return [each for each in effects.records if isinstance(each, kind)]


def arrived(effects):
    return [each.start.id for each in effects.commands[0] if hasattr(each, "start")]


@pytest.mark.parametrize(
    ("where", "how"),
    [
        *(("key", how) for how in ("spin", "retry", "socket", "lock", "regex")),
        *((where, "spin") for where in ("priority", "tenant", "validator")),
    ],
)
def test_its_start_is_rejected_and_the_next_goes_on(read, where, how):
    effects, _ = read("starts", start("a"), start("hangs", **{where: how}), start("b"))

    assert [(it.start_id, it.status) for it in of(Receipt, effects)] == [("hangs", "rejected")]
    (letter,) = of(DeadLetter, effects)
    assert "had not returned after 0.3 s" in letter.reason
    assert letter.value == start("hangs", **{where: how})
    assert arrived(effects) == ["a", "b"]


def test_a_function_that_has_hung_gets_less_time_and_the_node_works_between_calls(read):
    effects, calls = read("starts", *(start(name, key="spin") for name in "abc"))

    waited = [re.search(r"after (\S+) s", it.reason)[1] for it in of(DeadLetter, effects)]
    assert waited == ["0.3", "0.1", "0.1"] and calls == 3


def test_slow_calls_do_not_add_up(read):
    effects, _ = read("starts", *(start(str(n), key="slow", tenant="slow") for n in range(12)))

    assert len(arrived(effects)) == 12 and not effects.records


def test_a_record_of_asks_is_answered_once_although_it_takes_several_calls(read):
    event, watches = RoutedEvent("gone", None, b"{}", 0, 0), [Watch("gone", None, "why", None, 0)]
    matches = [
        asks.Match("0" * 32, "w", how, b'{"key": "%s"}' % how.encode(), event, watches)
        for how in ("", "spin", "", "lock")
    ]
    slot = asks.Submit("0" * 8, "w", "slot", None, SlotOf(0))
    effects, calls = read("asks", dump([*matches, slot]))

    assert [each.reason for each in effects.commands[0][:4]] == ["why", None, "why", None]
    failed = [(it.type, it.subject) for it in of(LedgerEntry, effects)]
    assert failed == [("match_failed", "spin"), ("match_failed", "lock")]
    assert [(it.start_id, it.status) for it in of(Receipt, effects)] == [("slot", "rejected")]
    assert calls >= 3
