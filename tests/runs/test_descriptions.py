"""What `describe` says of relatives, waits, bursts and large values."""

import asyncio

import pytest

from tidegate import App, Concurrency, Debounce, Retry
from tidegate.cli import wording
from tidegate.schemas.sealing import new_key


@pytest.mark.parametrize("tenant", [None, "acme"])
def test_children_have_the_state_that_their_own_descriptions_give(app, simulate, tenant):
    @app.workflow(concurrency=Concurrency(1, key=lambda how: how), suspend_on_failure=True)
    async def child(ctx, how: str):
        if how == "sleep":
            await ctx.sleep("nap", "1h")
        elif how == "work":
            await ctx.step("work", asyncio.sleep, 3600)
        return 1 / (how != "fail")

    hows = ["work", "end", "sleep", "fail", "sleep"]

    @app.workflow
    async def parent(ctx):
        started = [await ctx.start_child(f"c{9 - n}", child, how) for n, how in enumerate(hows)]
        await started[1].result()
        await started[0].result()

    sim = simulate(app, partitions=7)
    handle = sim.start(parent, tenant=tenant)
    sim.advance(60)
    found = sim.describe(handle).result
    states = ["running", "succeeded", "sleeping", "parked", "waiting"]
    assert [each["state"] for each in found["children"]] == states and found["parent"] is None
    for each in found["children"]:
        own = sim.describe(each["workflow"], each["start_id"]).result
        assert (own["state"], own.get("run_id")) == (each["state"], each["run_id"])
        assert own["parent"] == {"workflow": "parent", "run_id": found["run_id"]}
    first = {"workflow": "child", "start_id": found["children"][0]["start_id"]}
    assert [each["waiting_for"] for each in found["waits"]] == [first]
    assert f"its child 'c9' (start {first['start_id']} of child)" in wording.story(found, 0)[0]
    assert (found["steps"][-1]["kind"], found["steps"][-1]["result"]) == ("result", 1)


def test_runs_that_are_in_history_keep_their_progress_and_relatives(app, simulate, trace):
    step = trace.raising(ValueError())

    @app.workflow
    async def child(ctx):
        ctx.progress(ctx.generation)
        await ctx.step("work", step, retry=Retry(max_attempts=1))

    @app.workflow
    async def parent(ctx):
        await (await ctx.start_child("helper", child)).result()

    sim = simulate(app)
    handle = sim.start(parent)
    for generation, state in enumerate(["failed", "succeeded"], 1):
        sim.advance("1d")
        sim.restart_node()
        found = sim.describe(handle).result
        [shown] = found["children"]
        own = sim.describe(shown["run_id"]).result
        assert (shown["state"], own["progress"]) == (state, generation)
        assert own["parent"] == {"workflow": "parent", "run_id": found["run_id"]}
        assert list(sim.handle(child, shown["start_id"]).watch()) == [(state, generation)]
        sim.restart(shown["run_id"])


def test_of_too_many_children_those_that_have_not_ended_are_shown(app, simulate, monkeypatch):
    monkeypatch.setattr("tidegate.processors.requests.relatives._MOST_CHILDREN", 3)

    @app.workflow
    async def child(ctx, seconds: int):
        await ctx.sleep("nap", seconds)

    @app.workflow
    async def parent(ctx):
        for number in range(6):
            await ctx.start_child(str(number), child, 0 if number else 60, "abandon")

    sim = simulate(app)
    found = sim.describe(sim.start(parent)).result
    assert [each["name"] for each in found["children"]] == ["0", "4", "5"]
    assert found["children_omitted"] == 3


def test_a_child_of_an_earlier_lap_is_shown_with_no_name(app, simulate):
    child = app.external("child")

    @app.workflow
    async def parent(ctx):
        started = await ctx.start_child("helper", child)
        await (ctx.continue_as_new(None) if ctx.lap == 1 else started.result())

    sim = simulate(app)
    children = sim.describe(sim.start(parent)).result["children"]
    assert [(it["name"], it["state"]) for it in children] == [
        (None, "running"),
        ("helper", "running"),
    ]


def test_each_wait_says_what_it_is_for(app, simulate):
    paid = app.event("paid", str, key=lambda order: order)

    @app.workflow(signals={"a:b#1": int}, updates={"edit": int})
    async def flow(ctx):
        await asyncio.gather(
            ctx.wait_for_signal("a:b#1"),
            ctx.wait_for_update("edit", abs),
            ctx.wait_for_event(paid, key="o-7"),
            ctx.wait_for_budget("tokens", lambda: False),
        )

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(60)
    found = sim.describe(handle).result
    assert {each["kind"]: each["waiting_for"] for each in found["waits"]} == {
        "signal": {"signal": "a:b#1"},
        "update": {"update": "edit"},
        "event": {"event": "paid", "key": "o-7"},
        "budget": {"budget": "tokens"},
    }
    assert "the event 'paid' at key 'o-7' (times out in 1d)" in wording.story(found, 0)[0]


def test_a_hold_and_the_waits_that_a_cancel_cut_short_have_their_true_spans(app, simulate):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_budget("tokens", lambda: sim.now >= 95, recheck=5)
        await asyncio.gather(ctx.sleep("nap", "1h"), ctx.wait_for_budget("gpus", bool, recheck=5))

    def spans(items):
        return [(it["name"], it["kind"], it["started_at"], it.get("at")) for it in items]

    sim = simulate(app)
    handle = sim.start(flow, context={"ticket": 7}, delay=10)
    sim.advance(62)
    assert spans(sim.describe(handle).result["waits"]) == [("tokens", "budget", 10_000, None)]
    sim.advance(60)
    sim.cancel(handle)
    sim.advance(60)
    found = sim.describe(handle).result
    assert spans(found["steps"])[0] == ("tokens", "budget", 10_000, 95_000)
    assert spans(found["cut_short"]) == [
        ("gpus", "budget", 95_000, 122_000),
        ("nap", "sleep", 95_000, 122_000),
    ]
    assert (found["waits"], found["restart_repeats"], found["context"]) == ([], None, {"ticket": 7})


def test_a_step_that_waits_for_a_permit_is_told_which_step_holds_it(app, simulate):
    @app.workflow
    async def flow(ctx, name: str):
        await ctx.step(name, asyncio.sleep, 60, concurrency=Concurrency(1, pool="gpu"))

    sim = simulate(app)
    first = sim.describe(sim.start(flow, "v1.train")).result
    [wait] = sim.describe(sim.start(flow, "score")).result["waits"]
    holder = {"run_id": first["run_id"], "workflow": "flow", "step": "v1.train"}
    assert wait["waiting_for"]["holders"] == [holder]


def test_a_failed_run_names_the_calls_that_a_restart_then_makes_again(app, simulate):
    made = []

    def work(name):
        made.append(name)
        return 1 / (name != "ship" or made.count(name) > 1)

    @app.workflow
    async def flow(ctx):
        await ctx.step("look", work, "look")
        await ctx.step("charge", work, "charge", undo=bool)
        await ctx.step("mail", work, "mail")
        ship = ctx.step("ship", work, "ship", retry=Retry(max_attempts=1))
        await asyncio.gather(ctx.sleep("nap", 60), ship)

    sim = simulate(app)
    handle = sim.start(flow)
    found = sim.describe(handle).result
    assert [each["name"] for each in found["cut_short"]] == ["nap"]
    sim.restart(handle)
    handle.result()
    assert found["restart_repeats"] == made[4:] == ["charge", "ship"]
    assert sim.describe(handle).result["cut_short"] == []


def test_a_burst_says_when_its_first_start_came(app, simulate):
    flow, sim = app.external("flow", debounce=Debounce(60)), simulate(app, start=100)
    for _ in range(3):
        handle = sim.start(flow)
        sim.advance(10)
    found = sim.describe(handle).result
    assert (found["first_at"], found["sent_at"]) == (100_000, 120_000)
    assert "The first of them came 30s ago." in wording.story(found, 130_000)
    assert "has no run" in sim.describe(handle, step="a").reason


@pytest.mark.parametrize("encrypt", [False, True])
def test_a_large_result_is_marked_as_left_out_and_given_whole_by_name(simulate, encrypt):
    app, large = App("a", encryption_keys=new_key()), "x" * 400_000

    @app.workflow
    async def child(ctx):
        return large

    @app.workflow(encrypt=encrypt)
    async def flow(ctx):
        await ctx.step("nothing", lambda: None)
        await ctx.step("large", lambda: large, undo=len)
        await (await ctx.start_child("child", child)).result()
        raise ValueError

    sim = simulate(app)
    handle = sim.start(flow)
    steps = sim.describe(handle).result["steps"]
    assert steps[0]["result"] is None and steps[-1]["kind"] == "undo"
    assert steps[1]["result"] == steps[3]["result"] and steps[1]["result"]["$omitted"] > 400_000
    for name in ("large", "child"):
        assert sim.describe(handle, step=name).result["step"]["result"] == large
    refused = sim.describe(handle, step="larg")
    assert refused.status == "rejected" and "no step 'larg'" in refused.reason


def test_tracebacks_and_waits_that_are_left_out_are_marked(app, simulate, monkeypatch):
    monkeypatch.setattr("tidegate.processors.requests.timeline._MOST_TRACEBACKS", 1)
    monkeypatch.setattr("tidegate.processors.requests.timeline.MOST_STEPS", 2)

    async def fail():
        raise ValueError

    @app.workflow
    async def flow(ctx):
        await asyncio.gather(*(ctx.step(name, fail, retry=Retry()) for name in "abc"))

    sim = simulate(app)
    found = sim.describe(sim.start(flow)).result
    first, last = (each["traceback"] for each in found["waits"])
    assert first.keys() == {"$omitted"} and found["waits_omitted"] == 1
    assert "ValueError" in last and "ValueError" in found["traceback"]


def test_children_of_earlier_laps_that_are_not_shown_are_counted(app, simulate):
    @app.workflow
    async def child(ctx, seconds: int):
        await ctx.sleep("nap", seconds)

    @app.workflow
    async def parent(ctx):
        if ctx.lap == 3:
            await ctx.sleep("rest", "1d")
        await (await ctx.start_child("ended", child, 0)).result()
        await ctx.start_child("abandoned", child, 600, "abandon")
        await ctx.start_child("live", child, 60)
        await ctx.continue_as_new()

    sim = simulate(app)
    handle = sim.start(parent)
    for shown, omitted in ((2, 4), (0, 6)):
        found = sim.describe(handle).result
        assert (len(found["children"]), found["children_omitted"]) == (shown, omitted)
        sim.advance("5m")
