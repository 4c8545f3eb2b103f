"""What ends a stopping worker's wait for a step that hangs."""

import asyncio
import logging
import signal
import threading
from types import SimpleNamespace

import pytest

from tidegate.cli import signals
from tidegate.worker.draining import drain


@pytest.mark.parametrize("timeout_s", [0.01, None])
def test_the_timeout_or_hurry_ends_the_wait_and_the_steps_are_named(caplog, timeout_s):
    caplog.set_level(logging.INFO)
    hurry = threading.Event()

    async def hang():
        if timeout_s is None:
            hurry.set()
        await asyncio.Event().wait()

    executor = SimpleNamespace(drain=hang, steps_in_flight=list("abcdefg"))
    asyncio.run(drain(executor, timeout_s, hurry))
    waiting, leaving = caplog.messages
    assert "waiting for a, b, c, d, e and 2 more" in waiting
    assert "--drain-timeout" in waiting
    assert "without a, b" in leaving


def test_a_second_sigterm_hurries_unless_it_is_an_echo_of_the_first(monkeypatch):
    handlers, calls = {}, []
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    signals.on_stop(lambda: calls.append("ask"), lambda: calls.append("hurry"))
    for at in (100, 100.1, 102):
        monkeypatch.setattr(signals, "time", SimpleNamespace(monotonic=lambda at=at: at))
        handlers[signal.SIGTERM](signal.SIGTERM, None)
    assert calls == ["ask", "hurry"]
