"""Any combination of controls keeps the promises, under any traffic, and leaves nothing behind."""

import math
from collections import defaultdict
from dataclasses import replace
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from tests.rules.scenarios import (
    Player,
    actions,
    crossing_limits,
    gos,
    inputs,
    limits,
    nested_limits,
    one_of,
    seeded,
    waits,
    workflows,
)
from tidegate.processors.permits import bids

partitions, budgets = st.integers(1, 7), one_of(1, 3, 2000)
traffic = st.lists(actions, min_size=10, max_size=40)


def play(declared, steps, **how):
    player = Player(declared, **how)
    for step in steps:
        player.play(*step)
        assert player.rig.unsaved_rows() == []
    player.finish()
    return player.rig


@seeded(80)
@given(workflows(), traffic, partitions, budgets)
def test_any_controls_keep_the_promises_and_leave_nothing(declared, steps, count, budget):
    play(declared, steps, partitions=count, budget=budget)


@seeded(25)
@given(nested_limits(), traffic, partitions)
def test_where_keys_nest_a_full_key_delays_no_other_that_has_room(options, steps, count):
    play({"w": options}, steps, partitions=count)


bursts = st.lists(
    st.tuples(st.just("go"), st.lists(gos, max_size=8)) | waits, min_size=6, max_size=20
)


@seeded(40)
@given(crossing_limits(), bursts, partitions)
def test_however_keys_cross_no_start_waits_with_room_until_one_insists(options, steps, count):
    with patch.object(bids, "PATIENCE", math.inf):
        play({"w": options}, steps, partitions=count)


@seeded(40)
@given(crossing_limits(), bursts, partitions, one_of(0, 1, bids.PATIENCE))
def test_however_keys_cross_starts_with_the_same_keys_keep_their_order(options, steps, count, odds):
    def plain(go):
        return replace(go, delay=None, kafka_key="x")

    steps = [(kind, [*map(plain, it)] if kind == "go" else it) for kind, it in steps]
    with patch.object(bids, "PATIENCE", odds):
        rig = play({"w": options}, steps, partitions=count, instant=False)
    lines = defaultdict(list)
    for it in rig.admissions():
        keys = it.payload | ({} if options["priority"] else {"rev": 0})
        lines[*keys.values()].append((it.at, int(it.start_id[1:])))
    assert all(sorted(line) == sorted(line, key=lambda it: it[1]) for line in lines.values())


def races(extra):
    """Several inputs under way at once, whose hops are read in any order."""
    hops = st.tuples(st.just("deliver"), st.tuples(st.integers(1, 40), st.integers(0, 99)))
    together = st.lists(st.one_of(inputs.map(tuple), hops, *extra), min_size=3, max_size=10)
    return st.lists(st.tuples(st.just("together"), together) | waits, min_size=4, max_size=12)


@seeded(40)
@given(workflows(), races([st.tuples(st.just("repartition"), partitions)]), partitions, budgets)
def test_the_promises_hold_when_hops_race_and_partitions_change(declared, steps, count, budget):
    play(declared, steps, partitions=count, budget=budget)


@seeded(25)
@given(workflows(), traffic, st.data())
def test_a_repartition_in_any_history_changes_no_fate(declared, steps, data):
    def story(rig):
        receipts = {
            (it.start_id, it.status, it.at, it.instead)
            for it in rig.receipts()
            if it.workflow != "handler"
        }
        return receipts, sorted(rig.ended("w") + rig.ended("v")), len(rig.reports())

    count, at = data.draw(partitions), data.draw(st.integers(0, len(steps)))
    moved = [*steps[:at], ("repartition", data.draw(partitions)), *steps[at:]]
    assert story(play(declared, moved, partitions=count)) == story(
        play(declared, steps, partitions=count)
    )


@st.composite
def with_other_limits(draw, declared):
    drawn = {}

    def changed(it):
        if it.pool is not None:
            return replace(it, limit=drawn.setdefault(it.pool, draw(limits)))
        return replace(it, limit=draw(limits))

    kinds = ("concurrency", "throttle")
    return {
        name: options | {kind: [changed(it) for it in options.get(kind, ())] for kind in kinds}
        for name, options in declared.items()
    }


@seeded(40)
@given(workflows(), partitions, budgets, st.data())
def test_the_promises_hold_through_redeploys(declared, count, budget, data):
    deploys = st.tuples(st.just("deploy"), with_other_limits(declared) | workflows())
    steps = data.draw(traffic)
    for _ in range(data.draw(st.integers(1, 3))):
        steps.insert(data.draw(st.integers(3, len(steps))), data.draw(deploys))
    play(declared, steps, partitions=count, budget=budget)


@seeded(25)
@given(
    workflows(),
    races(
        [st.tuples(st.just("deploy"), workflows()), st.tuples(st.just("repartition"), partitions)]
    ),
    partitions,
    budgets,
)
def test_the_promises_hold_when_redeploys_race_with_the_rest(declared, steps, count, budget):
    play(declared, steps, partitions=count, budget=budget, instant=False)
