"""What `describe`, `why`, `list` and the tallies say of limits, and overrides of steps' limits."""

import asyncio

import pytest

from tidegate import App, Concurrency, Fair, Simulation, Throttle, Unavailable, current_step
from tidegate.cli.wording import story
from tidegate.processors import limit_names, tally

TOKENS = "throttle/pool:tokens"


def simulate(app):
    return Simulation(app, partitions=5, start=0, run_for=None)


def outside(**controls):
    app = App("explained")
    app.external("w", dict, **controls)
    return simulate(app)


def why(sim, handle):
    return " ".join(story(sim.describe(handle).result, sim._engine.now_ms))


def cause(sim, handle):
    return sim.describe(handle).result["waiting_for"]["cause"]


def tallies(sim, detail):
    name = tally.name("permits", TOKENS, detail)
    return sum(each.counts.get(name, 0) for each in sim._engine.node.partitions)


def calling(fn, **limits):
    app = App("explained")

    @app.workflow
    async def w(ctx, job: dict) -> None:
        await ctx.step("call", fn, **limits)

    return simulate(app)


async def slow() -> None:
    await asyncio.sleep(100)


def test_costs_shares_and_max_waiting():
    fair = Fair("org", weight="tier")
    throttle = Throttle(100, 60, pool="tokens", cost="n", fair=fair, max_waiting=9)
    with outside(throttle=throttle) as sim:
        _, dear, cheap, huge = (
            sim.start("w", {"n": n, "org": "acme", "tier": 2}) for n in (70, 50, 5, 101)
        )
        assert why(sim, dear).endswith(
            "it costs 50, and the throttle of 100 per 1m has 70 in use. Units come back in 1m. "
            f"The limit is {TOKENS}, and its queue there is 3 long (max_waiting is 9 in each "
            "share). Its fair share 'acme' has weight 2, and 2 waiting."
        )
        assert "has room for it, but not for the one that is first" in why(sim, cheap)
        assert "costs 101, which is more than the whole of the throttle" in why(sim, huge)
        (key,) = sim.list("keys").result["items"]
        assert (key["name"], key["limit_name"], key["oversize"]) == ("pool:tokens", TOKENS, 1)
        waits = [each["waiting_for"] for each in sim.list("waiting").result["items"]]
        assert {(it["limit_name"], it["cost"]) for it in waits} == {
            (TOKENS, n) for n in (5, 50, 101)
        }
        assert [tallies(sim, each) for each in ("", "queued", "oversize")] == [70, 3, 1]
        sim.set_limit(TOKENS, 1000)
        assert [tallies(sim, each) for each in ("", "queued", "oversize")] == [226, 0, 0]


def test_an_override():
    with outside(concurrency=Concurrency(3, key="org")) as sim:
        how = {"key": "acme", "duration": "2h", "by": "ana", "reason": "unpaid"}
        sim.set_limit("concurrency/w(org)", 0, **how)
        said = why(sim, sim.start("w", {"org": "acme"}))
        assert "the concurrency limit of 0 at key 'acme' lets nothing pass." in said
        assert "It was set from 3 to 0 for this key by ana (unpaid), which ends in 2h." in said


def test_a_start_behind_those_that_wait_at_another_limit():
    with outside(concurrency=[Concurrency(2, key="org"), Concurrency(1)]) as sim:
        _, second, third = (sim.start("w", {"org": "acme"}) for _ in range(3))
        assert [cause(sim, second), cause(sim, third)] == ["full", "other_limit"]
        assert "has room, but it waits behind 1 ahead of it at another limit" in why(sim, third)


def test_a_run_that_waits_to_take_its_slots_again():
    app = App("explained")

    @app.workflow(concurrency=Concurrency(1), release_on_wait=True)
    async def w(ctx, naps: bool) -> None:
        await (ctx.sleep("nap", 50) if naps else ctx.step("work", slow))

    with simulate(app) as sim:
        napper, _ = sim.start(w, True), sim.start(w, False)
        sim.advance(60)
        holder = sim.admissions()[1].run_id
        assert f"slots again: the only concurrency slot is held by run {holder}" in why(sim, napper)
        sim.advance(200)
        assert "waiting_for" not in sim.describe(napper).result


def test_a_steps_wait_and_a_hold():
    async def refused() -> None:
        if current_step().attempt == 1:
            raise Unavailable(retry_after=30, hold=True)

    with calling(refused, throttle=Throttle(100, 60, pool="tokens")) as sim:
        sim.start("w", {})
        sim.advance(10)
        said = why(sim, sim.start("w", {}))
        assert "Its step 'call' waits for a permit: the throttle of 100 per 1m is on hold" in said
        assert "The hold ends in 20s." in said
        (key,) = sim.list("keys", workflow="w").result["items"]
        assert (key["hold_until"], tallies(sim, "on_hold")) == (30_000, 1)
        sim.advance(100)
        assert tallies(sim, "on_hold") == 0


def test_the_first_few_of_many_steps_waits_are_explained():
    app = App("explained")

    @app.workflow
    async def w(ctx) -> None:
        one = Concurrency(1)
        await asyncio.gather(*(ctx.step(f"s{n}", slow, concurrency=one) for n in range(6)))

    with simulate(app) as sim:
        waits = [it.get("waiting_for") for it in sim.describe(sim.start(w)).result["waits"]]
        assert [it and it.get("cause", "") for it in waits] == [None, *["full"] * 3, "", ""]
        assert {it["limit_name"] for it in waits[1:]} == {"concurrency/w.slow()"}


def test_a_steps_limit_can_be_set_for_any_key_once_a_step_has_asked_for_it():
    name = "concurrency/w.slow(org)"
    with calling(slow, concurrency=Concurrency(1, key="org")) as sim:
        assert sim.set_limit(name, 2).status == "not_found"
        sim.start("w", {"org": "first"}).result()
        sim.restart_node()
        (item,) = sim.list("limits", status="all", workflow="w").result["items"]
        assert (item["name"], item["declared"]) == (name, 1)
        sim.set_limit(name, 0)
        for org in range(6):
            assert sim.set_limit(name, 3, key=org).status == "confirmed"
        sim.start_many("w", [{"org": org} for org in range(7) for _ in range(3)])
        sim.advance(101)
        assert len(sim.outcomes()) == 1 + 6 * 3
        sim.reset_limit(name)
        sim.advance(201)
        assert len(sim.outcomes()) == 1 + 6 * 3 + 2


def test_a_steps_limit_with_no_key_takes_none():
    with calling(slow, throttle=Throttle(5, 1, pool="tokens")) as sim:
        sim.start("w", {})
        reply = sim.set_limit(TOKENS, 2, key="acme")
        assert reply.status == "rejected" and "has no key" in reply.reason


@pytest.mark.parametrize(("later", "known"), [("1h", ["a", "b"]), ("25h", ["b", "c"])])
def test_only_so_many_names_of_steps_limits_are_remembered(monkeypatch, later, known):
    monkeypatch.setattr(limit_names, "MOST_OF_STEPS", 2)
    app = App("explained")

    @app.workflow
    async def w(ctx, pool: str) -> None:
        await ctx.step("call", slow, concurrency=Concurrency(1, pool=pool))

    with simulate(app) as sim:
        for pool in "ab":
            sim.start(w, pool).result()
        sim.advance(later)
        sim.start(w, "c").result()
        items = sim.list("limits", status="all").result["items"]
        assert [each["name"][-1] for each in items] == known
