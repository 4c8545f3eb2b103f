"""A time in the wrong unit is refused at each way in, and never runs work early or decades late."""

from datetime import UTC, datetime

import pytest

from tidegate import App, Context, InvalidInput, RunFailed, Simulation

BEGAN = "2030-06-01T00:00:00Z"
DUE = datetime(2030, 7, 1, tzinfo=UTC).timestamp()
WRONG = [
    ({"at": DUE}, "looks like seconds"),
    ({"at": str(int(DUE))}, "looks like seconds"),
    ({"at": int(DUE) * 10**6}, "microseconds"),
    ({"at": "2030-07-01T00:00:00"}, "no time zone"),
    ({"delay": DUE}, "looks like a time"),
    ({"delay": "1M"}, "months or minutes"),
]


@pytest.fixture
def sim():
    app = App("t")
    app.external("close", dict)

    @app.workflow
    async def naps(ctx: Context, how: dict) -> None:
        await (ctx.sleep_until("nap", how["at"]) if "at" in how else ctx.sleep("nap", how["delay"]))

    with Simulation(app, start=BEGAN, run_for=1) as made:
        yield made


@pytest.mark.parametrize(("how", "why"), WRONG)
def test_a_client_a_node_and_a_body_refuse_alike(sim, how, why):
    with pytest.raises(InvalidInput, match=why):
        sim.start("close", {}, **how)
    sim.send("starts", {"workflow": "close", "payload": {}, **how})
    [receipt], [letter] = sim.receipts(), sim.records("dead-letters")
    assert receipt.status == "rejected" and why in receipt.reason and why in letter.reason
    with pytest.raises(RunFailed, match=why):
        sim.start("naps", how).result()


def test_a_time_that_is_written_out_is_taken_however_long_ago(sim):
    sim.start("close", {}, at=datetime(1971, 1, 1, tzinfo=UTC))
    sim.start("close", {}, at=DUE * 1000)
    sim.run_until_idle()
    assert [each.at / 1000 for each in sim.admissions()] == [DUE - 30 * 86_400, DUE]


def test_since_takes_milliseconds_and_the_clock_seconds(sim):
    with pytest.raises(InvalidInput, match="looks like seconds"):
        list(sim.outcomes(since=DUE))
    with pytest.raises(InvalidInput, match="may be milliseconds"):
        sim.advance_to(DUE * 1000)
