import time

import pytest

from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate.infra.broker import Broker
from tidegate.infra.settings import QUICK_JVM
from tidegate.topology.kafka import clients, lookups
from tidegate.topology.kafka.inquiries import NoAnswer
from tidegate.topology.settings import Settings

WRITTEN, EMPTY = ("docs.outcomes", 0), ("docs.outcomes", 1)


def test_a_leader_that_does_not_answer_is_taken_for_neither_a_start_nor_an_end(
    tmp_path, monkeypatch
):
    with Broker(data_dir=tmp_path, jvm_flags=QUICK_JVM) as broker:
        kafka, admin = PlainKafka(broker.address), clients.connect(Settings(broker.address))
        kafka.create("docs.outcomes", 2)
        producer, now_ms = kafka.producer(), int(time.time() * 1000)
        for later_ms in range(3):
            producer.produce("docs.outcomes", b"{}", partition=0, timestamp=now_ms + later_ms)
        assert producer.flush(30) == 0

        def since(at_ms):
            try:
                return lookups.since(admin, [WRITTEN, EMPTY], at_ms)
            except NoAnswer:
                return None

        assert wait_until(lambda: since(now_ms + 1), 30, "leaders") == {WRITTEN: 1, EMPTY: 0}
        assert since(now_ms + 3) == {WRITTEN: 3, EMPTY: 0}

        monkeypatch.setattr(lookups, "REQUEST_SECONDS", 1)
        broker.freeze()
        try:
            wait_until(lambda: since(now_ms) is None, 30, "the signal to stop all its threads")
            for look_up in (lookups.starts, lookups.ends):
                with pytest.raises(NoAnswer, match=r"no answer for docs\.outcomes partition 0"):
                    look_up(admin, [WRITTEN])
            monkeypatch.setattr(lookups, "ends", lambda *_: {WRITTEN: 3})
            with pytest.raises(NoAnswer):
                lookups.since(admin, [WRITTEN], now_ms)
        finally:
            broker.thaw()
