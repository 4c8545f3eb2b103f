"""Who keeps which copies, who takes over, and when a node joins."""

from itertools import combinations

import pytest

from tests.cluster import histories
from tests.cluster.ports import SimulatedStandbyReader
from tests.cluster.stage import Stage
from tidegate import App
from tidegate.schemas.stored import dump
from tidegate.topology.engine import standbys
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.succession import holders
from tidegate.topology.topics import DAY_MS

ALL = {0, 1, 2, 3}


def declaring(*names):
    app = App("sim")
    for name in names:
        app.external(name, int)
    return app


APP = declaring("job")


@pytest.fixture
def stage():
    for seed in range(100):
        with histories.started(seed) as cluster:
            if cluster.layout.partitions == len(ALL) and standbys.UNUSED_MS:
                cluster.standbys, cluster.pace_ms = 1, (20, 60)
                yield Stage(cluster)
                return


@pytest.fixture
def restored(monkeypatch):
    """The rows that nodes have had to restore while their partitions waited."""
    rows, real = [], AssignedPartitions.receive

    def receive(assigned, shard, batch):
        rows.extend(batch.records if shard[0] == "changelog" else ())
        real(assigned, shard, batch)

    monkeypatch.setattr(AssignedPartitions, "receive", receive)
    return rows


def old_rows(stage, count=50):
    """Rows of no table, which only a store that has read the whole changelog has."""
    for number in ALL:
        rows = [(b"\x01old%d" % n, dump(n)) for n in range(count)]
        stage.cluster.checks.state[number].write(rows)
        for key, value in rows:
            stage.cluster.kafka.append("changelog", number, key, value)


def only_old(rows):
    return [row for row in rows if row.key.startswith(b"\x01old")]


def owned(node):
    return {it.number for it in node.engine.assigned.partitions}


def stored(node):
    return {number for number in ALL if node.disk.checkpoint(number)}


def slow_changelogs(stage, duration_ms):
    for number in ALL:
        log = stage.cluster.kafka.logs["changelog", number]
        log.delayed_until_ms = stage.world.now_ms + duration_ms


def assert_whole(stage):
    stage.world.run_for(5000)
    assert stage.cluster.has_current_standbys()
    assert sorted(n for node in stage.cluster.nodes for n in owned(node)) == sorted(ALL)
    for node in stage.cluster.nodes:
        for number in owned(node) | node.engine.standbys.lag.keys():
            stage.cluster.checks.store(node, number)


@pytest.mark.parametrize("partitions", [1, 2, 5, 12, 31])
@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_whichever_nodes_go_a_partition_falls_to_its_owner_or_a_standby(partitions, count):
    for size in range(1, 9):
        nodes = {f"node-{n}" for n in range(size)}
        held = holders(nodes, partitions, count)
        assert {len(each) for each in held} == {min(size, count + 1)}
        for lost in range(min(count, size - 1) + 1):
            for gone in combinations(nodes, lost):
                heirs = holders(nodes - set(gone), partitions)
                assert all(heir in each for (heir,), each in zip(heirs, held, strict=True))


@pytest.mark.parametrize(("size", "victim"), [(2, 0), (3, 0), (3, 1), (3, 2)])
def test_nodes_come_and_one_dies_and_no_partition_waits_for_old_rows(stage, restored, size, victim):
    old_rows(stage)
    nodes = [stage.node(APP)]
    assert len(only_old(restored)) == 200
    restored.clear()
    nodes += [stage.node(APP) for _ in range(size - 1)]
    stage.start("job", *range(20))
    assert_whole(stage)

    stage.end(nodes[victim], "kill")

    assert_whole(stage)
    assert not only_old(restored)


def test_work_goes_on_before_a_dead_nodes_transaction_times_out(stage):
    victim, heir = stage.node(APP), stage.node(APP)
    stage.world.chance = lambda probability: probability > 0.5  # no rare mishap
    victim.traps["written"] = lambda node, _point: node.kill()
    for n in range(8):
        stage.cluster.kafka.append("starts", 0, None, b'{"workflow":"job","payload":%d}' % n)
    while victim.alive:
        stage.world.run_for(100)

    stage.world.run_for(9000)

    assert owned(heir) == ALL
    assert stage.world.faults == {"fenced by an heir": 1}


def test_a_node_takes_no_partition_until_it_is_warm(stage):
    first = stage.node(APP)
    slow_changelogs(stage, 20_000)
    generation, second = stage.cluster.coordinator.generation, stage.node(APP)
    stage.start("job", 1)
    stage.world.run_for(5000)

    assert stage.statuses("job") == ["admitted"]
    assert owned(first) == ALL and stage.cluster.coordinator.generation == generation
    beat = first.engine.presence.roster.nodes[second.id]
    assert beat.warming and not beat.warm and all(beat.standbys[n] > 0 for n in ALL)
    stage.world.run_for(10_000)
    assert_whole(stage)
    assert len(owned(second)) == 2


def test_new_declarations_govern_while_their_only_node_warms_up(stage, monkeypatch):
    first = stage.node(APP)
    monkeypatch.setattr(SimulatedStandbyReader, "poll", lambda *_: {})
    second = stage.node(declaring("job", "new"))
    stage.world.run_for(5000)
    stage.start("new", 1)

    assert stage.statuses("new") == ["admitted"]
    assert owned(first) == ALL and second.engine.succession.warming


def test_a_node_that_was_warming_up_takes_all_when_the_other_dies(stage):
    first = stage.node(APP)
    slow_changelogs(stage, 12_000)
    second = stage.node(APP)
    stage.end(first, "kill")

    assert owned(second) == ALL


def test_a_member_whose_store_is_lost_leaves_its_partitions_to_their_standbys(stage):
    damaged, other = stage.node(APP), stage.node(APP)
    assert_whole(stage)
    real = damaged.log.poll
    damaged.log.poll = lambda ms: {s: it for s, it in real(ms).items() if s[0] != "changelog"}
    damaged.engine.standbys.advance = lambda *_, **__: None
    damaged.damage_store()
    stage.start("job", *range(20))
    stage.world.run_for(10_000)

    assert owned(other) == ALL and stage.statuses("job") == ["admitted"] * 20
    del damaged.log.poll, damaged.engine.standbys.advance
    stage.world.run_for(5000)
    assert_whole(stage)
    assert len(owned(damaged)) == 2


def test_stores_of_no_use_are_dropped_unless_a_node_may_return(stage, monkeypatch):
    monkeypatch.setattr(standbys, "UNUSED_MS", 10_000)
    stage.cluster.standbys = 0
    nodes = [stage.node(APP) for _ in range(3)]
    assert stored(nodes[0]) == ALL
    stage.world.run_for(20_000)
    shares = [owned(node) for node in nodes]
    assert [stored(node) for node in nodes] == shares

    stage.end(min(nodes, key=lambda node: node.id))
    stage.world.run_for(20_000)
    assert all(share <= stored(node) for node, share in zip(nodes, shares, strict=True))
    stage.world.now_ms += 600_000
    stage.world.run_for(30_000)
    assert all(stored(node) == owned(node) for node in stage.cluster.nodes)


def test_a_spare_store_is_kept_while_no_other_node_has_a_warm_one(stage, monkeypatch):
    monkeypatch.setattr(standbys, "UNUSED_MS", 10_000)
    stage.cluster.standbys = 0
    first, second = stage.node(APP), stage.node(APP)
    second.engine.standbys.note_owned = lambda *_: second.engine.standbys.warm.clear()
    stage.world.run_for(30_000)
    assert stored(first) == ALL

    del second.engine.standbys.note_owned
    stage.world.run_for(20_000)
    assert stored(first) == owned(first) != ALL


def test_a_rolling_restart_restores_no_old_row_although_disks_are_lost(stage, restored):
    old_rows(stage)
    nodes = [stage.node(APP) for _ in range(3)]
    assert_whole(stage)
    restored.clear()

    for node, disk in zip(nodes, (nodes[0].disk, None, None), strict=True):
        stage.end(node)
        assert not stage.node(APP, disk).engine.succession.warming

    assert_whole(stage)
    assert not only_old(restored)


def test_a_standby_that_sleeps_through_a_delete_is_rebuilt(stage):
    old_rows(stage, 1)
    sleeper, other = stage.node(APP), stage.node(APP)
    number, kafka = min(owned(other)), stage.cluster.kafka

    def sleep(_node, _point):
        for key in (b"\x01old0", b"\x01other"):
            kafka.append("changelog", number, key, None)
        for backing in (stage.cluster.checks.state[number], other.disk.backing(number)):
            backing.write([(b"\x01old0", None)])
        kafka.compact()
        stage.world.now_ms += DAY_MS
        kafka.compact()

    assert b"\x01old0" in sleeper.disk.backing(number).rows
    sleeper.traps["poll"] = sleep
    stage.world.run_for(1000)
    stage.world.run_for(15_000)

    assert b"\x01old0" not in sleeper.disk.backing(number).rows


def test_a_store_with_rows_that_kafka_aborted_is_not_followed_as_it_is(stage):
    first, second = stage.node(APP), stage.node(APP)
    number, kafka = min(owned(first)), stage.cluster.kafka
    stage.end(first)
    kafka.init_producer("former")
    transaction = kafka.begin("former")
    _, offset = kafka.append("changelog", number, b"\x01void", dump(1), transaction)
    kafka.end(transaction, False)
    first.disk.write(
        {number: [(b"\x01void", dump(1))]},
        {number: first.disk.checkpoint(number)._replace(offset=offset + 1)},
    )

    stage.node(APP, first.disk)

    assert_whole(stage)
    assert len(owned(second)) == 2


def test_the_stores_of_an_idle_app_stay_usable(stage, monkeypatch):
    old_rows(stage)
    first, _ = stage.node(APP), stage.node(APP)
    stage.world.run_for(60_000)  # three times as long as the changelog keeps a delete
    monkeypatch.setattr(first.disk, "wipe", lambda number: pytest.fail(f"wiped {number}"))
    first.stop()
    stage.world.run_for(1500)

    stage.node(APP, first.disk)

    assert_whole(stage)
