import pytest

from tests.cluster.stage import staged
from tidegate import App
from tidegate.topology.engine.work import Work

stage = pytest.fixture(params=range(3))(staged)
HOUR_MS = 3_600_000


def test_a_clock_that_jumps_within_a_transaction_fires_no_timer_early(stage, monkeypatch):
    (app := App("sim")).external("job", int)
    node, take_turns = stage.node(app), Work.take_turns
    stage.send("starts", {"workflow": "job", "id": "later", "payload": 1, "delay": "1h"})

    def jump(*args, **options):
        monkeypatch.setattr(Work, "take_turns", take_turns)
        node.clock.offset_ms = 2 * HOUR_MS
        stage.world.after(1, setattr, node.clock, "offset_ms", 0)
        take_turns(*args, **options)

    monkeypatch.setattr(Work, "take_turns", jump)
    stage.send("starts", {"workflow": "job", "id": "now", "payload": 2})
    stage.world.run_for(10_000)

    assert stage.fates() == [("now", "admitted")]
