"""Drawn bodies, replayed from every position of their journals, against an unbroken execution."""

import random
from itertools import count

import pytest

from tests.runs.drawn_bodies import NAMED, Play, draw, nodes
from tests.runs.support import Killer, ledger, state
from tidegate.worker import executor

SEEDS = range(40)


@pytest.fixture(autouse=True)
def bodies_stay_in_memory(monkeypatch):
    monkeypatch.setattr(executor, "LINGER_SECONDS", 3600)


def unbroken(simulate, tree):
    play = Play(simulate, tree)
    play.start()
    return play.result()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_replay_from_any_position_does_what_an_unbroken_execution_does(simulate, seed):
    tree = draw(seed)
    expected = unbroken(simulate, tree)
    for moment in ("before the commit", "after the commit"):
        for position in count():
            play = Play(simulate, tree)
            killer = Killer(play.sim, moment, position)
            play.start()
            assert play.result() == expected, (moment, position)
            assert ledger(play.sim, "replay_diverged") == []
            play.sim.close()
            if killer.left >= 0:
                break


@pytest.mark.parametrize("seed", SEEDS)
def test_a_body_that_leaves_memory_at_every_wait_does_the_same(simulate, monkeypatch, seed):
    tree = draw(seed)
    expected = unbroken(simulate, tree)
    monkeypatch.setattr(executor, "LINGER_SECONDS", 0.004)
    assert unbroken(simulate, tree) == expected


@pytest.mark.parametrize("change", ["renamed", "removed"])
def test_a_drawn_change_parks_before_any_effect_and_the_old_code_goes_on(simulate, change):
    tried = 0
    for seed in range(3 * len(SEEDS)):
        rng, tree = random.Random(seed), draw(seed)
        play = Play(simulate, tree)
        sim = play.sim
        play.start()
        play.advance(rng.randint(2, 5))
        steps = sim.describe(play.handle).result["steps"]
        recorded = {each["name"] for each in steps}
        known = [n for kind, n, _ in nodes(tree) if kind in NAMED and f"call {n}" in recorded]
        if sim.outcomes() or not known:
            continue
        tried, number, effects = tried + 1, rng.choice(known), len(play.effects)
        sim.kill_worker()
        changed = sim.start_worker(play.app(**{change: number}))
        found = sim.describe(play.handle).result
        assert (found["state"], found["steps"], play.effects[effects:]) == ("parked", steps, []), (
            seed
        )
        assert f"call {number}" in ledger(sim, "replay_diverged")[0].detail["missed"]
        sim.stop_worker(changed)
        sim.start_worker()
        sim.resume(play.handle)
        assert state(sim, play.handle) != "parked"
        assert play.result() == unbroken(simulate, tree), seed
    assert tried > len(SEEDS)
