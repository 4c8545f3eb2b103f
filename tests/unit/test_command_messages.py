"""What commands do and say when something is amiss, with mocks in place of Kafka."""

import signal
import threading
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tidegate import App, Concurrency, Schedule, Singleton
from tidegate.cli import listing, publishing, status, tidegate, wording
from tidegate.infra.broker import Broker
from tidegate.schemas.errors import BrokerUnavailable
from tidegate.testing import Simulation
from tidegate.topology.intake import watchdog
from tidegate.topology.kafka.members import Members
from tidegate.topology.roster import NodeBeat


def hang(_):
    threading.Event().wait()


app = App("amiss")
app.external("keyed", int, concurrency=Concurrency(1, key=hang))
app.external("tenanted", int, tenant=hang)
app.external("scheduled", int, schedule=Schedule("0 0 * * *", "UTC", hang))


@pytest.fixture
def run(monkeypatch):
    """Gives the command's result, and the records that it published."""
    monkeypatch.setattr(watchdog, "TICK_S", 0.01)
    monkeypatch.setattr(watchdog, "PATIENCE_S", 0.1)
    monkeypatch.setattr(watchdog, "SHORT_PATIENCE_S", 0.1)
    published = []
    monkeypatch.setattr(publishing, "publish", lambda _app, _settings, it: published.extend(it))

    def run(command, *words):
        return CliRunner().invoke(tidegate, [command, f"{__name__}:app", *words]), published

    return run


def test_start_leaves_a_key_that_never_comes_to_the_nodes_judgement(run):
    done, published = run("start", "keyed", "1")
    assert (done.exit_code, len(published)) == (0, 1)


@pytest.mark.parametrize(
    "words",
    [
        ["start", "tenanted", "1"],
        ["backfill", "scheduled", "--from", "2020-01-01T00:00Z", "--to", "2020-01-02T00:00Z"],
    ],
)
def test_a_function_that_a_command_needs_and_that_never_returns_is_named(run, words):
    done, published = run(*words)
    assert (done.exit_code, published) == (1, [])
    assert "had not returned after 0.1 s" in done.output


def test_status_sets_differing_declarations_off_by_an_empty_line(capsys):
    nodes = [NodeBeat(f"n{n}", "host", 0, f"code{n}", n, [], [], {}) for n in (1, 2)]
    status._print_members(Members(nodes, []))
    assert "\n\nThe nodes' declarations differ. Those of n2" in capsys.readouterr().out


def test_why_does_not_call_a_workflow_that_is_no_longer_declared_paused():
    before = App("shrinking")
    before.external("dropped", int, concurrency=Concurrency(1))
    with Simulation(before) as sim:
        _, waiting = sim.start("dropped", 1), sim.start("dropped", 2)
        sim.deploy(App("shrinking"))
        said = " ".join(wording.story(sim.describe(waiting).result, 0))
    assert "no longer declare the workflow" in said
    assert "paused" not in said


@pytest.mark.parametrize(
    ("status", "by_signal"), [(-signal.SIGKILL, True), (128 + signal.SIGTERM, True), (1, False)]
)
def test_a_broker_that_a_signal_ended_quotes_no_earlier_complaint(tmp_path, status, by_signal):
    broker = Broker(data_dir=tmp_path)
    broker.log_path.write_text("InvalidReceiveException: a client's mistake\n")
    broker._jvm = SimpleNamespace(process=SimpleNamespace(wait=lambda: status))
    with pytest.raises(BrokerUnavailable, match=f"status {status}") as raised:
        broker.wait()
    assert ("on signal" in str(raised.value)) == by_signal
    assert ("InvalidReceiveException" in str(raised.value)) != by_signal


def test_a_value_that_is_a_bare_word_is_shown_as_json(run):
    done, _ = run("start", "keyed", "1", "--signal", "add", "tea")
    assert done.exit_code == 1 and """must be JSON, so write text as '"tea"'""" in done.output


@pytest.fixture
def entity(monkeypatch):
    """A simulation that commands ask in place of a node."""
    carts = App("carts")

    @carts.workflow(singleton=Singleton("skip", key=str), labels={"kind": str, "size": len})
    async def cart(ctx, name: str):
        await (ctx.continue_as_new(name) if ctx.lap == 1 else ctx.sleep("nap", "1d"))

    with Simulation(carts) as sim:
        monkeypatch.setattr("tidegate.cli.inspecting.connect", lambda *_: sim)
        sim.start(cart, "tea")
        yield sim


def test_describe_shows_the_lap_and_the_labels(run, entity):
    lines = run("describe", "cart", "--singleton-key", "tea")[0].output.splitlines()
    assert {"lap         2", "labels      kind=tea, size=3"} <= set(lines)


def test_a_singleton_key_with_no_holder_is_said_to_have_none(run, entity):
    done, _ = run("describe", "cart", "--singleton-key", "milk")
    assert done.exit_code == 1 and "no start or run holds singleton key 'milk'" in done.output


def test_a_run_that_ends_between_two_pages_is_printed_once():
    def list_and_end_one(*kind, **filters):
        page = sim.list(*kind, **filters)
        if filters["cursor"] is None:
            sim.finish(page.result["items"][0]["run_id"])
        return page

    paged = App("paged")
    paged.external("w", int)
    with Simulation(paged, run_for=None) as sim:
        for n in range(3):
            sim.start("w", n, id=str(n))
        everything = listing.Selection(*[None] * 8, timeout=1)
        found = everything.runs(SimpleNamespace(list=list_and_end_one), page=1)
        assert sorted(run["start_id"] for run in found) == ["0", "1", "2"]
        assert len(sim.outcomes()) == 1
