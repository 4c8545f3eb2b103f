"""Workers' room is shared between workflows, and within each between tenants."""

import asyncio
import random
from collections import Counter

import pytest

from tests.runs.support import Link, state
from tidegate import App, Concurrency
from tidegate.processors import tally
from tidegate.processors.partition import Partition
from tidegate.processors.rehoming import rehome
from tidegate.processors.runs.dispatch import DISPATCH_BYTES
from tidegate.schemas.commands import Command, WorkerUp
from tidegate.schemas.effects import Effects
from tidegate.schemas.keys import EVERYWHERE, tag
from tidegate.schemas.tasks import Task, WorkerInfo
from tidegate.topology.memory import MemoryBacking


class Room:
    """Workflows whose one step takes a slot for some seconds, and notes whose it is."""

    def __init__(self, app, names="ab", **controls):
        self.sim, self.running, self.began = None, Counter(), []

        async def hold(job):
            self.running[job["who"]] += 1
            self.began.append((job["who"], self.sim.now))
            try:
                await asyncio.sleep(job["seconds"])
            finally:
                self.running[job["who"]] -= 1

        async def body(ctx, job: dict):
            await ctx.step("hold", hold, job)

        self.flows = {name: app.workflow(name, **controls.get(name, {}))(body) for name in names}

    def start(self, who, count=1, seconds=10, **more):
        """`who` is a workflow's name, and maybe a slash and a tenant's."""
        name, _, tenant = who.partition("/")
        job = {"who": who, "seconds": seconds, **more}
        return self.sim.start_many(self.flows[name], [job] * count, tenant=tenant or None)

    @property
    def order(self):
        return [who for who, _ in self.began]

    def times(self, who):
        return [at for each, at in self.began if each == who]


def repartition(sim, partitions):
    node = sim._engine.node
    node.flush()
    backings, effects = [MemoryBacking() for _ in range(partitions)], Effects(partitions)
    for number, item in rehome(node.backings, [], partitions):
        if isinstance(item, Command):
            effects.commands[number].append(item)
        else:
            backings[number].write([item])
    node.load(backings)
    node.effects = effects


PAIRS = [("a", "b"), ("a/big", "a/small"), ("a", "a/small"), ("a/big", "a"), ("a/big", "b/big")]


@pytest.mark.parametrize(("flood", "light"), PAIRS)
@pytest.mark.parametrize(("partitions", "comes_at"), [(1, 0.5), (4, 0.5), (4, 5.5)])
def test_a_newcomer_gets_the_next_slot_that_a_flood_leaves(
    app, simulate, flood, light, partitions, comes_at
):
    room = Room(app)
    sim = room.sim = simulate(app, capacity=3, partitions=partitions)
    room.start(flood, 200, seconds=1)
    sim.advance(comes_at)
    room.start(light, seconds=1)[0].result()
    assert room.times(light) == [comes_at + 0.5]


def test_a_flood_of_many_tenants_delays_no_other_workflow(app, simulate):
    room = Room(app)
    sim = room.sim = simulate(app, capacity=2, partitions=2)
    for n in range(300):
        room.start(f"a/{n}", seconds=1)
    sim.advance(0.5)
    room.start("b", seconds=1)[0].result()
    assert room.times("b") == [1]


@pytest.mark.parametrize("delay", [None, lambda: 0.01])
def test_room_is_even_between_workflows_and_then_tenants_however_long_their_runs_take(
    app, simulate, delay
):
    room = Room(app)
    sim = room.sim = simulate(app, capacity=12, partitions=4)
    Link(sim, delay)
    room.start("a/slow", 100, seconds=21)
    room.start("a/quick", 150, seconds=3.1)
    room.start("a", 100, seconds=7.3)
    room.start("b", 200, seconds=5.7)
    sim.advance(42)  # the first slow runs took all the room
    for _ in range(5):
        sim.advance(4.7)
        assert room.running == {"a/slow": 2, "a/quick": 2, "a": 2, "b": 6}


def test_a_workflow_that_lives_at_one_home_gets_its_half(app, simulate):
    room = Room(app, b={"concurrency": Concurrency(1000, key="who")})
    sim = room.sim = simulate(app, capacity=24, partitions=12)
    room.start("a", 300, seconds=9.1)
    sim.advance(3)
    room.start("b", 200, seconds=5.3)
    sim.advance(20)
    for _ in range(4):
        sim.advance(3.7)
        assert room.running == {"a": 12, "b": 12}


def test_the_room_is_shared_on_several_workers_and_one_alone_gets_all(app, simulate):
    room = Room(app)
    sim = room.sim = simulate(app, capacity=4, partitions=4)
    sim.start_worker()
    room.start("a/one", 150, seconds=3.1)
    sim.advance(5)
    assert room.running == {"a/one": 8}
    room.start("a/two", 40, seconds=4.3)
    sim.advance(15)
    assert room.running == {"a/one": 4, "a/two": 4}
    sim.advance(40)
    assert +room.running == {"a/one": 8}


@pytest.mark.parametrize("partitions", [1, 5])
def test_short_runs_keep_their_slot_beside_long_ones(app, simulate, partitions):
    room = Room(app)
    sim = room.sim = simulate(app, capacity=2, partitions=partitions)
    room.start("a/slow", 10, seconds=60)
    room.start("a/quick", 40, seconds=1)
    sim.run_until_idle()
    assert room.times("a/quick") == list(range(60, 100))


def test_a_slot_is_not_held_for_long_when_no_home_answers(app, simulate):
    class Deaf(Link):
        def report(self, worker, command):
            if not getattr(command, "workflow", None):
                super().report(worker, command)

    room = Room(app)
    sim = room.sim = simulate(app, capacity=2, partitions=1)
    Deaf(sim)
    room.start("a", 6, seconds=10)
    room.start("b", 20, seconds=1)
    sim.run_until_idle()
    assert len(sim.outcomes()) == 26 and sim.now < 50


@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize("names", [["a", "b", "c"], ["a", "a/x", "a/y"]])
def test_those_who_outnumber_the_slots_take_turns(app, simulate, partitions, names):
    room = Room(app, "abc")
    sim = room.sim = simulate(app, capacity=1, partitions=partitions)
    sim.stop_worker()
    for who in names:
        room.start(who, 6, seconds=4.7)
    sim.start_worker()
    sim.run_until_idle()
    assert [set(room.order[at : at + 3]) for at in range(0, 12, 3)] == [set(names)] * 4


@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize("blocked_for", [None, 1, 30])
def test_priority_orders_a_workflows_ready_runs_whoever_their_tenant_is(
    app, simulate, partitions, blocked_for
):
    room = Room(app, a={"priority": "rank"})
    sim = room.sim = simulate(app, capacity=1, partitions=partitions)
    room.start("b", seconds=blocked_for) if blocked_for else sim.stop_worker()
    ranks = random.Random(1).sample([-2.5, *range(1, 12)], 12)
    for rank in ranks:
        room.start(f"a/{rank}", rank=rank, seconds=3)
    if not blocked_for:
        sim.start_worker()
    sim.run_until_idle()
    assert room.order[-12:] == [f"a/{rank}" for rank in sorted(ranks, reverse=True)]


def test_priority_takes_no_room_from_another_workflow(app, simulate):
    room = Room(app, a={"priority": "rank"})
    sim = room.sim = simulate(app, capacity=4)
    room.start("a", 40, rank=9, seconds=3.1)
    room.start("b", 40, seconds=3.1)
    sim.advance(10)
    assert room.running == {"a": 2, "b": 2}


def test_a_tenants_runs_start_in_order_over_all_partitions(app, simulate, trace):
    @app.workflow
    async def flow(ctx, n: int):
        await ctx.step("a", trace.do, n, 3)

    sim = simulate(app, capacity=1, partitions=4)
    for n in range(20):
        sim.start(flow, n)
    sim.run_until_idle()
    assert trace.names == list(range(20))


def test_shares_outlast_a_restart_and_a_repartition(app, simulate):
    room = Room(app)
    sim = room.sim = simulate(app, capacity=8, partitions=3)
    for who in ("a", "a/x", "b/x"):
        room.start(who, 50, seconds=5.3)
    for change in (sim.restart_node, lambda: repartition(sim, 5), lambda: repartition(sim, 1)):
        change()
        sim.advance(12)
        assert room.running == {"a": 2, "a/x": 2, "b/x": 4}
    sim.run_until_idle()
    assert len(sim.outcomes()) == 150


def test_an_erased_tenants_ready_runs_leave_nothing(app, simulate):
    room = Room(app)
    sim = room.sim = simulate(app, capacity=2)
    room.start("a/wayne", 30)
    [last, *_] = room.start("a/other", 5)
    sim.advance(3)
    sim.erase("wayne")
    sim.advance(3)
    sim._engine.node.flush()
    rows = [b"".join(row) for each in sim._engine.node.backings for row in each.rows.items()]
    queues = [row for row in rows if row[:1] in b"R^%&"]
    assert queues and not [row for row in queues if tag("wayne").encode() in row]
    assert not [row for row in rows if b"wayne" in row]
    last.result()


@pytest.mark.parametrize("seed", range(4))
def test_a_node_that_restarts_all_the_time_dispatches_like_one_that_never_does(simulate, seed):
    def play(restarts):
        draw, app = random.Random(seed), App("runs")
        room, handles = Room(app, "abc", a={"priority": "rank"}), []
        sim = room.sim = simulate(app, capacity=3, partitions=1)
        for _ in range(40):
            who = draw.choice("abc") + draw.choice(["", "/x", "/y"])
            rank, seconds = draw.randrange(3), draw.randrange(1, 6)
            handles += room.start(who, draw.randrange(1, 4), seconds, rank=rank)
            if draw.random() < 0.2:
                sim.terminate(draw.choice(handles))
            if draw.random() < 0.1:
                sim.stop_worker()
                sim.start_worker()
            sim.advance(draw.random())
            if restarts:
                sim.restart_node()
        sim.run_until_idle()
        assert len(sim.outcomes()) == len(handles)
        return room.began

    assert play(restarts=True) == play(restarts=False)


def test_workflows_that_no_worker_has_hold_up_nothing(app, simulate):
    room, served = Room(app, "abc"), App("runs")
    only_c = Room(served, "c")
    sim = room.sim = only_c.sim = simulate(app)
    sim.stop_worker()
    sim.start_worker(served, capacity=1)
    stuck = [*room.start("a", 5), *room.start("b/x", 5)]
    room.start("c", 5, seconds=1)
    sim.advance(5)
    assert only_c.times("c") == [0, 1, 2, 3, 4]
    assert {state(sim, each) for each in stuck} == {"ready"}
    sim.start_worker()
    sim.run_until_idle()


def test_a_turn_writes_no_more_for_many_workflows_and_their_counts_stay_right(app, simulate):
    names = [f"w{n}" for n in range(2 * tally.MOST_UNFOLDED)]
    room = Room(app, names)
    sim = room.sim = simulate(app, partitions=1)
    sim.stop_worker()
    for name in names:
        room.start(name, 2, seconds=1)
    sim.restart_node()
    room.start("w0", seconds=1)
    node = sim._engine.node
    changes = node.partitions[0].end(0)
    node.backings[0].write(changes)
    assert not [row for row in changes if b"w1" in row[0] + (row[1] or b"")]
    counts = {each["workflow"]: each["count"] for each in sim.list("counts").result["items"]}
    assert counts == dict.fromkeys(names, 2) | {"w0": 3}
    sim.start_worker()
    sim.run_until_idle()
    node.flush()
    assert not Partition(0, 1, node.backings[0]).counts


def test_contexts_count_toward_the_bytes_that_a_turn_sends(app, simulate):
    room = Room(app)
    sim = room.sim = simulate(app, partitions=1)
    sim.stop_worker()
    for _ in range(300):
        sim.start(room.flows["a"], {}, context={"trace": "x" * 16_000})
    [home] = sim._engine.node.partitions
    home.begin(0, effects := Effects(1))
    for _ in range(300):
        home.apply(WorkerUp(EVERYWHERE, WorkerInfo("w", 1000, {"a": ["1"]})))
    sent = sum(len(each.context) for each in effects.notices["w"] if type(each) is Task)
    assert DISPATCH_BYTES - 1000 <= sent <= DISPATCH_BYTES + 17_000
