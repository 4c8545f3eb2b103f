"""A simulation takes every call that its client takes."""

import asyncio
import inspect
from typing import get_args

import pytest

from tidegate import AsyncClient, AsyncSimulation, Client, InvalidInput, Simulation, Start


def methods(kind):
    found = inspect.getmembers(kind, inspect.isfunction)
    return {
        name: it for name, it in found if name[0] != "_" or name.endswith(("enter__", "exit__"))
    }


def parameters(method):
    """Each one's name, kind and default, with those that `**options` stands for."""
    found = []
    for each in inspect.signature(method).parameters.values():
        found.append((each.name, each.kind, each.default))
        if each.kind is each.VAR_KEYWORD:
            found += sorted(get_args(each.annotation)[0].__optional_keys__)
    return [each for each in found if each[0] != "runs"]


@pytest.mark.parametrize(("real", "double"), [(Client, Simulation), (AsyncClient, AsyncSimulation)])
def test_a_simulation_has_each_method_of_its_client_with_the_same_parameters(real, double):
    theirs = methods(double)
    assert methods(real).keys() - theirs.keys() == set()
    for name, method in methods(real).items():
        assert parameters(theirs[name]) == parameters(method), name
        assert inspect.iscoroutinefunction(theirs[name]) == inspect.iscoroutinefunction(method)


def test_the_two_simulations_have_the_same_methods():
    blocking, awaited = (
        {name: parameters(it) for name, it in methods(kind).items() if name[0] != "_"}
        for kind in (Simulation, AsyncSimulation)
    )
    assert blocking == awaited


@pytest.fixture
def sim(app, simulate):
    app.event("ping")

    @app.workflow
    async def nap(ctx, seconds: int) -> int:
        return await ctx.step("nap", asyncio.sleep, seconds, seconds)

    return simulate(app)


def outputs(outcomes):
    return [each.output for each in outcomes]


def test_many_starts_share_options_and_are_all_checked_first(sim):
    with pytest.raises(InvalidInput, match=r"item 1: .*nothing was published"):
        sim.start_many("nap", [1, "soon"])
    sim.start_many([Start("nap", 0), Start("nap", 0, tenant="own")], tenant="acme")
    sim.emit("ping")
    assert sorted(each.tenant for each in sim.admissions()) == ["acme", "own"]


def test_a_timeout_moves_the_clock_until_no_outcome_has_come_for_that_long(sim):
    sim.start_many("nap", [0, 50, 100, 900])
    assert (outputs(sim.outcomes()), sim.now) == ([0], 0)
    assert (outputs(sim.outcomes(since="now", timeout="1m")), sim.now) == ([50, 100], 160)
    assert outputs(sim.outcomes(None, "1970-01-01T00:01:00Z")) == [100]


def test_an_open_reader_gets_later_outcomes_and_a_plain_list_stays_as_it_was(sim):
    sim.start("nap", 0)
    before = sim.outcomes()
    with sim.outcomes(since="now") as outcomes:
        sim.start("nap", 5).result()
        assert next(outcomes).output == 5
    assert outputs(before) == outputs(before) == [0] and len(before) == 1


def test_a_group_gets_again_what_it_did_not_finish(sim):
    sim.start_many("nap", [1, 2, 3, 4])
    sim.run_until_idle()
    with pytest.raises(KeyError), sim.outcomes("audit") as outcomes:
        next(outcomes), next(outcomes)
        raise KeyError
    with sim.outcomes("audit", since="now") as outcomes:
        assert next(outcomes).output == 2
    for each in sim.outcomes("audit"):
        if each.output == 4:
            break
    assert len(sim.outcomes(group="audit")) == 1
    assert sim.outcomes(group="audit") == []
