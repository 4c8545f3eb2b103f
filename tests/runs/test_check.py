"""`sim.check`: what it finds, that a worker agrees, and that it changes nothing."""

import asyncio
import logging
import random
import signal
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest
from pydantic import BaseModel, field_validator

from tests.runs.drawn_bodies import Play, draw, nodes
from tests.runs.support import ledger, parked_error, state
from tidegate import (
    App,
    AsyncSimulation,
    Concurrency,
    ConfigError,
    PermanentError,
    Retry,
    Simulation,
    StepExhausted,
)
from tidegate.checking.replaying import MOST_HANGS
from tidegate.schemas.sealing import new_key
from tidegate.topology.intake import watchdog


class Order(BaseModel):
    n: int


class RicherOrder(Order):
    currency: str


async def number() -> int:
    return 7


async def order() -> Order:
    return Order(n=1)


def app_of(body, app_options=None, **options):
    app = App("shop", **app_options or {})
    app.workflow("flow", **options)(body)
    return app


def shop(name="charge", step=number, payload=Order, **options):
    async def flow(ctx, given: payload):
        if "screen" in options.get("patches", ()) and ctx.patched("screen"):
            await ctx.step("screen", number)
        await ctx.step(name, step)
        await ctx.sleep("nap", "30d")

    return app_of(flow, **options)


def asleep(simulate, app, payload=None, **options):
    sim = simulate(app)
    handle = sim.start("flow", payload, **options)
    sim.advance("1m")
    return sim, handle


def found(sim, app, **options):
    return [(each.problem, each.calls) for each in sim.check(app, **options)]


def external():
    app = App("shop")
    app.external("flow", Order)
    return app


@pytest.mark.parametrize(
    ("new", "problem", "calls", "words"),
    [
        (shop("bill"), "diverges", ("charge", "nap"), "it calls 'bill'"),
        (shop(step=order), "unreadable", ("charge",), "step 'charge' has a recorded result"),
        (shop(payload=RicherOrder), "unreadable", (), "currency"),
        (shop(version=2), "version", (), "compatible_with="),
        (App("shop"), "workflow", (), "no body for workflow 'flow'"),
        (external(), "workflow", (), "no body for workflow 'flow'"),
    ],
)
def test_it_names_the_workflow_the_run_and_the_call(simulate, new, problem, calls, words):
    sim, handle = asleep(simulate, shop(), {"n": 1}, tenant="acme")
    (finding,) = sim.check(new)
    run_id = sim.describe(handle).result["run_id"]
    assert (finding.workflow, finding.run_id, finding.tenant) == ("flow", run_id, "acme")
    assert (finding.problem, finding.calls, finding.parked) == (problem, calls, False)
    assert words in finding.message


@pytest.mark.parametrize(
    "new", [shop(), shop(patches=["screen"]), shop(version=2, compatible_with=[1])]
)
def test_it_passes_what_a_worker_can_replay(simulate, new):
    sim, handle = asleep(simulate, shop(), {"n": 1})
    assert sim.check(new) == []
    sim.deploy(new)
    assert handle.result() is None
    assert sim.check(App("shop")) == []  # ended runs do not count


def test_a_patch_is_retired_only_when_its_old_side_has_no_runs(simulate):
    async def retired(ctx, given: Order):
        await ctx.step("screen", number)
        await ctx.step("charge", number)
        await ctx.sleep("nap", "30d")

    sim, old = asleep(simulate, shop(), {"n": 1})
    sim.deploy(shop(patches=["screen"]))
    sim.start("flow", {"n": 2})
    assert len(sim.check(app_of(retired))) == 1
    sim.terminate(old)
    assert sim.check(app_of(retired)) == []


def test_external_runs_and_waiting_starts_have_no_journal(simulate):
    sim, _ = asleep(simulate, external(), {"n": 1})
    sim.start("flow", {"n": 2}, delay="1d")
    assert sim.check(App("shop")) == []


def test_nothing_is_called_sent_said_or_changed(simulate, trace, caplog, capsys):
    def make(more):
        app = App("shop")
        app.event("placed", int)
        app.external("child", int)

        @app.workflow(updates={"add": int})
        async def flow(ctx):
            ctx.log.warning("ctx.log")
            logging.getLogger("shop").warning("a logger")
            print("print")
            ctx.progress("begun")
            await ctx.step("first", trace.do, "first", undo=trace.undo)
            await ctx.emit("told", "placed", 1)
            await ctx.start_child("kid", "child", 1)
            await ctx.wait_for_update("add", lambda n: trace.names.append("handler"))
            calls = [ctx.sleep("nap", "30d")]
            if more:
                ctx.log.warning("%s", ctx.now())
                ctx.progress("more")
                calls += [
                    ctx.step("new", trace.do, "new", undo=trace.undo),
                    ctx.step("sync", trace.names.append, "sync"),
                    ctx.emit("told again", "placed", 2),
                    ctx.start_child("second kid", "child", 2),
                    ctx.wait_for_budget("budget", lambda: trace.names.append("budget")),
                ]
            await asyncio.gather(*calls)

        return app

    def everything():
        sim._engine.node.flush()
        rows = [dict(each.rows) for each in sim._engine.node.backings]
        return rows, sim.records(), sim.now, list(trace.names), len(caplog.records)

    sim, handle = asleep(simulate, make(more=False))
    sim.update(handle, "add", 1)
    sim.advance("1m")
    before, _ = everything(), capsys.readouterr()
    assert sim.check(make(more=True)) == []
    assert everything() == before
    assert capsys.readouterr() == ("", "")
    sim.advance("1d")
    assert trace.names == ["first", "handler"]


def test_a_signal_that_was_taken_must_still_load(simulate):
    def make(kind):
        async def flow(ctx):
            await ctx.wait_for_signal("go")
            await ctx.sleep("nap", "30d")

        return app_of(flow, signals={"go": kind})

    sim, handle = asleep(simulate, make(Order))
    sim.signal(handle, "go", {"n": 1})
    assert found(sim, make(RicherOrder)) == [("unreadable", ("signal:go#1",))]


def test_a_run_that_has_diverged_already_is_found_until_the_code_is_restored(simulate):
    sim, handle = asleep(simulate, shop(), {"n": 1})
    sim.deploy(shop("bill"))
    sim.advance("31d")
    assert state(sim, handle) == "parked"
    assert [(each.problem, each.parked) for each in sim.check(shop("bill"))] == [("diverges", True)]
    assert sim.check(shop()) == []


def test_a_run_that_was_parked_by_a_failure_is_checked_as_it_would_be_resumed(simulate, trace):
    def make(first, second, step):
        async def flow(ctx):
            await ctx.step(first, number)
            return await ctx.step(second, step)

        return app_of(flow, suspend_on_failure=True)

    broken = make("a", "b", trace.raising(PermanentError()))
    sim, handle = asleep(simulate, broken)
    assert sim.check(broken) == []
    assert found(sim, make("renamed", "b", number)) == [("diverges", ("a",))]
    mended = make("a", "mended", number)
    assert sim.check(mended) == []
    assert len(sim.describe(handle).result["steps"]) == 2
    sim.deploy(mended)
    sim.resume(handle)
    assert handle.result() == 7


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"name": "other"}, [("diverges", ("charge",))]),
        ({"step": order}, [("unreadable", ("charge",))]),
    ],
)
def test_a_run_in_the_midst_of_its_undo_needs_the_steps_to_undo(simulate, trace, change, expected):
    def make(name="charge", step=number):
        async def flow(ctx):
            await ctx.step(
                name, step, undo=lambda _: 1 / len(trace.names), retry=Retry(initial=600)
            )
            await ctx.sleep("nap", "30d")

        return app_of(flow)

    sim, handle = asleep(simulate, make())
    sim.cancel(handle)
    sim.advance("10s")
    assert found(sim, make(**change)) == expected
    trace.names.append("the undo works now")
    sim.deploy(make(**change))
    sim.advance("1d")
    assert state(sim, handle) == ("parked" if expected else "cancelled")


def test_a_failure_counts_only_where_todays_code_went_on(simulate):
    def make(fails):
        async def branch():
            if fails:
                raise KeyError("sku")

        async def flow(ctx):
            await asyncio.gather(ctx.sleep("nap", "30d"), branch())

        return app_of(flow)

    sim, _ = asleep(simulate, make(False))
    sim.stop_worker()
    sim.start("flow")  # it has not begun, and may be meant to fail
    (finding,) = sim.check(make(True))
    assert (finding.problem, finding.message) == ("fails", "KeyError: 'sku'")


def test_nor_does_it_count_where_a_run_has_news_and_waits_for_its_slot(simulate, trace):
    async def flow(ctx, holds: bool):
        if holds:
            await ctx.step("hold", trace.do, "hold", 3600)
        await ctx.wait_for_signal("never", timeout="5m")

    options = {"concurrency": Concurrency(1), "release_on_wait": True, "signals": {"never": int}}
    sim, _ = asleep(simulate, app := app_of(flow, **options), False)
    sim.start("flow", True)
    sim.advance("10m")
    assert sim.outcomes() == []
    assert sim.check(app) == []


async def spins(ctx, given: Order):
    while True:
        await asyncio.sleep(0)


async def waits_for_nothing(ctx, given: Order):
    await asyncio.Event().wait()


async def exits(ctx, given: Order):
    raise SystemExit(0)


@pytest.mark.parametrize(
    ("body", "problem"), [(spins, "fails"), (waits_for_nothing, "diverges"), (exits, "fails")]
)
def test_a_body_that_never_comes_to_its_calls_is_found(simulate, monkeypatch, body, problem):
    monkeypatch.setattr("tidegate.worker.scheduler._MOST_CALLBACKS", 20_000)
    sim, _ = asleep(simulate, shop(), {"n": 1})
    assert found(sim, app_of(body)) == [(problem, ("charge", "nap"))]


@pytest.mark.parametrize(
    "block", [lambda: time.sleep(100), lambda: all(True for _ in iter(int, 1))]
)
def test_a_body_that_blocks_is_interrupted_and_costs_few_such_waits(simulate, monkeypatch, block):
    monkeypatch.setattr(watchdog, "TICK_S", 0.01)
    monkeypatch.setattr(watchdog, "PATIENCE_S", 0.03)
    tries = []

    async def flow(ctx, given: Order):
        await ctx.step("charge", number)
        tries.append(given.n)
        try:
            block()
        except BaseException:
            await ctx.sleep("nap", "30d")

    sim = simulate(shop())
    sim.start_many("flow", [{"n": n} for n in range(10)])
    timer = signal.getitimer(signal.ITIMER_REAL)[0]
    assert Counter(found(sim, app_of(flow))) == {("hangs", ("charge",)): 3, ("hangs", ()): 7}
    assert len(tries) == MOST_HANGS
    assert signal.getitimer(signal.ITIMER_REAL)[0] == pytest.approx(timer, abs=60)


def test_bodies_get_the_resources_of_the_new_codes_lifespan(simulate):
    log = []

    @asynccontextmanager
    async def lifespan(app):
        log.append("entered")
        yield {"charge": number}
        log.append("left")

    async def flow(ctx, given: Order):
        await ctx.step("charge", ctx.resources["charge"])
        await ctx.sleep("nap", "30d")

    sim, _ = asleep(simulate, shop(), {"n": 1})
    assert sim.check(app_of(flow, {"lifespan": lifespan})) == []
    assert log == ["entered", "left"]


def test_an_async_simulation_checks_too():
    async def main():
        async with AsyncSimulation(shop()) as sim:
            await sim.start("flow", {"n": 1})
            return await sim.check(shop()), await sim.check(shop("bill"))

    same, renamed = asyncio.run(main())
    assert (same, [each.problem for each in renamed]) == ([], ["diverges"])


def test_code_that_no_worker_would_start_is_refused(simulate):
    with pytest.raises(ValueError, match="unknown workflow 'nobody'"):
        simulate(shop()).check(shop(on_failure="nobody"))


def test_a_saved_file_keeps_sealed_what_was_sealed(simulate, tmp_path):
    class Card(BaseModel):
        number: str

    class Picky(Card):
        @field_validator("number")
        @classmethod
        def refuse(cls, value):
            raise ValueError(value)

    def make(key, payload=Card):
        async def flow(ctx, card: payload):
            await ctx.step("read", lambda: card.number)
            await ctx.wait_for_signal("go")
            with suppress(StepExhausted):
                await ctx.step("fail", int, card.number, retry=Retry(max_attempts=1))
            await ctx.sleep("nap", "30d")

        return app_of(flow, {"encryption_keys": [key]}, encrypt=True, signals={"go": str})

    key, path = new_key(), tmp_path / "journals.jsonl"
    sim, handle = asleep(simulate, make(key), {"number": "top-secret"})
    sim.signal(handle, "go", "top-secret")
    sim.advance("90m")
    assert sim.check(make(key), save=path) == []
    assert "top-secret" not in path.read_text()
    assert path.read_text().count("$sealed") >= 5  # with the failed attempt's error and traceback
    assert path.stat().st_mode & 0o777 == 0o600
    with Simulation(make(key)) as other:
        assert other.check(make(key), file=path) == []
        assert found(other, make(new_key()), file=path) == [("key", ())]
        (finding,) = other.check(make(key, Picky), file=path)
        assert (finding.problem, finding.sealed) == ("unreadable", True)


def test_a_full_journal_is_saved_and_replayed(simulate, tmp_path):
    def make(last):
        async def flow(ctx):
            for n in range(10):
                await ctx.step(f"large {n}", lambda: "x" * 500_000)
            for _ in range(2000):
                ctx.uuid()
            await ctx.sleep(last, "30d")

        return app_of(flow)

    sim, _ = asleep(simulate, make("nap"))
    assert sim.check(make("nap"), save=tmp_path / "file") == []
    assert found(sim, make("doze"), file=tmp_path / "file") == [("diverges", ("nap",))]


def test_a_file_that_cannot_be_saved_is_named(simulate, tmp_path):
    sim = simulate(shop())
    for path, cause in ((tmp_path, "not a file"), (tmp_path / "no" / "file", "No such file")):
        with pytest.raises(ConfigError, match=f"cannot save journals in {path}: .*{cause}"):
            sim.check(shop(), save=path)


def test_its_verdict_on_drawn_changes_is_what_a_worker_then_does(simulate, tmp_path):
    verdicts = Counter()
    for seed in range(80):
        rng, tree = random.Random(seed), draw(seed)
        play = Play(simulate, tree)
        sim = play.sim
        play.start()
        play.advance(rng.randint(1, 5))
        if sim.outcomes():
            continue
        change = rng.choice(["renamed", "renamed", "removed"])
        new, effects = play.app(**{change: rng.choice(nodes(tree))[1]}), len(play.effects)
        sim.kill_worker()
        assert sim.check(play.app()) == [], seed
        findings = sim.check(new, save=tmp_path / "file")
        assert sim.check(new, file=tmp_path / "file") == findings, seed
        assert len(play.effects) == effects
        sim.start_worker(new)
        parked = state(sim, play.handle) == "parked"
        verdicts[parked] += 1
        assert [each.message for each in findings] == (
            [parked_error(sim, play.handle)] if parked else []
        ), seed
        if parked and "does not reach" in findings[0].message:
            assert (
                list(findings[0].calls[:20]) == ledger(sim, "replay_diverged")[0].detail["missed"]
            )
    assert min(verdicts[True], verdicts[False]) > 15


def entity(name="count", ends=False, **options):
    async def flow(ctx, given: Order):
        await ctx.wait_for_event("placed", timeout=None)
        await ctx.step(f"{name} {given.n}", number)
        if not ends:
            await ctx.wait_for_signal("next")
        await ctx.continue_as_new({"n": given.n + 1})

    app = app_of(flow, signals={"next": int}, **options)
    app.event("placed", int)
    return app


def test_a_run_is_checked_on_the_payload_journal_and_version_of_its_lap(simulate, tmp_path):
    sim, handle = asleep(simulate, entity(), {"n": 1})
    sim.deploy(entity(version=2, compatible_with=[1]))
    for lap in (1, 2):
        sim.emit("placed", lap)
        sim.signal(handle, "next", lap)
        sim.advance("1m")
    sim.emit("placed", 3)
    sim.advance("1m")
    assert sim.check(entity(version=2), save=tmp_path / "file") == []
    for file in (None, tmp_path / "file"):
        assert found(sim, entity(version=2), file=file) == []
        assert found(sim, entity(), file=file) == [("version", ())]
        for new in (entity("add", version=2), entity(ends=True, version=2)):
            ((problem, calls),) = found(sim, new, file=file)
            assert (problem, calls[-1]) == ("diverges", "signal:next#1")
        assert found(sim, entity("add", version=2), file=file)[0][1][0] == "count 3"


def test_a_run_at_the_end_of_its_lap_begins_no_other(simulate):
    sim, handle = asleep(simulate, entity(), {"n": 1})
    sim.emit("placed", 1)
    sim.advance("1m")
    sim.stop_worker()
    sim.signal(handle, "next", 1)
    assert sim.check(entity()) == []
    assert ledger(sim, "continued") == []


def test_the_pause_of_a_run_that_spins_is_no_divergence(simulate, monkeypatch):
    monkeypatch.setattr("tidegate.processors.runs.laps.MOST_HASTY", 2)

    async def flow(ctx):
        await ctx.continue_as_new()

    sim, _ = asleep(simulate, app := app_of(flow))
    assert sim.check(app) == []
    sim.stop_worker()
    sim.advance("1m")
    assert sim.check(app) == []


def test_a_later_laps_payload_stays_sealed_in_a_saved_file(simulate, tmp_path):
    async def flow(ctx, card: str):
        await (ctx.sleep("nap", "30d") if card else ctx.continue_as_new("top-secret"))

    app = app_of(flow, {"encryption_keys": [new_key()]}, encrypt=True)
    sim, _ = asleep(simulate, app, "")
    assert sim.check(app, save=tmp_path / "file") == []
    text = (tmp_path / "file").read_text()
    assert '"lap":2' in text and "top-secret" not in text


def test_a_body_that_raises_before_a_recorded_wait_fails(simulate):
    def make(stock):
        async def flow(ctx):
            await ctx.step("charge", number)
            await ctx.sleep("nap", stock["sku"])

        return app_of(flow)

    sim, _ = asleep(simulate, make({"sku": "30d"}))
    (finding,) = sim.check(make({}))
    assert (finding.problem, finding.calls) == ("fails", ("nap",))
    assert "raises KeyError: 'sku'" in finding.message
