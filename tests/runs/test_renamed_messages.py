"""A deploy renames the signal or update that a run is asleep on."""

import pytest

from tests.runs.support import ledger, parked_error, state
from tidegate import App, Singleton


def named(name, op="signal", stalls=None):
    app = App("a", on_stalled=None if stalls is None else stalls.append)

    @app.workflow(singleton=Singleton("skip"), **{f"{op}s": {name: int}})
    async def flow(ctx) -> int:
        if op == "update":
            return await ctx.wait_for_update(name, abs, timeout=None)
        return await ctx.wait_for_signal(name, timeout=None)

    return app


def asleep(simulate, app):
    sim = simulate(app)
    handle = sim.start("flow", tenant="acme")
    sim.advance("1h")
    return sim, handle


@pytest.mark.parametrize("op", ["signal", "update"])
def test_check_finds_it_the_run_parks_and_a_sender_is_told(simulate, op):
    sim, handle = asleep(simulate, named("old", op))
    (finding,) = sim.check(new := named("new", op))
    assert (finding.problem, finding.calls) == ("diverges", (f"{op}:old#1",))
    sim.deploy(new)
    assert f"{op}:old#1" in parked_error(sim, handle)
    reply = getattr(sim, op)(handle, "old", 1)
    assert reply.status == "rejected" and "not declared by workflow 'flow' (new)" in reply.reason
    sim.resume(handle, accept_divergence=True)
    sim.advance("1h")
    getattr(sim, op)(handle, "new", 2)
    assert handle.result() == 2


def test_restoring_the_code_mends_it(simulate):
    sim, handle = asleep(simulate, named("old"))
    sim.deploy(named("new"))
    sim.deploy(named("old"))
    sim.signal(handle, "old", 1)
    sim.resume(handle)
    assert handle.result() == 1


@pytest.mark.parametrize("message", ["old", "new", "with a start"])
def test_where_workers_change_last_it_is_a_stall_and_parks_at_the_next_message(simulate, message):
    sim, handle = asleep(simulate, named("old"))
    sim.deploy(new := named("new", stalls=(stalls := [])), workers=False)
    sim.advance("8d")
    (stall,) = stalls
    assert (stall.reason, stall.name, state(sim, handle)) == ("signal", "old", "sleeping")
    assert (stall.tenant, stall.start_id) == ("acme", handle.start_id)
    assert ledger(sim, "stalled")[0].at == 3_600_000
    sim.stop_worker()
    sim.start_worker(new)
    if message == "with a start":
        sim.start("flow", signal=("new", 1), tenant="acme")
    else:
        sim.signal(handle, message, 1)
    assert "signal:old#1" in parked_error(sim, handle)
