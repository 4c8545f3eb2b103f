"""What a worker's default lease rides out, and how long it makes a dead worker's runs wait."""

import pytest

from tests.cluster import histories
from tests.cluster.workers import Worker
from tidegate.schemas.tasks import LEASE_MS


@pytest.fixture(params=range(3))
def cluster(request):
    with histories.started(seed=request.param) as cluster:
        cluster.world.run_for(5000 + 300 * request.param)
        yield cluster


def joined(cluster, lease_ms):
    cluster.workers.append(worker := Worker(cluster, cluster.app, lease_ms))
    cluster.world.run_for(2900)
    return worker


def homes_that_know(cluster, worker):
    owned = [it for node in cluster.nodes for it in node.engine.assigned.partitions]
    return sum(worker.id in it.partition.workers() for it in owned)


@pytest.mark.parametrize("fault", ["frozen_until_ms", "cut_off_until_ms"])
def test_a_worker_outlasts_twelve_seconds_unheard(cluster, fault):
    worker = joined(cluster, LEASE_MS)
    setattr(worker, fault, cluster.world.now_ms + 12_000)
    cluster.world.run_for(30_000)
    assert worker.alive and homes_that_know(cluster, worker) == cluster.layout.partitions


def test_a_killed_worker_is_given_up_after_its_lease_and_within_twenty_seconds(cluster):
    worker = joined(cluster, LEASE_MS)
    worker.kill()
    cluster.world.run_for(LEASE_MS - 500)
    assert homes_that_know(cluster, worker) == cluster.layout.partitions
    cluster.world.run_for(19_900 - (LEASE_MS - 500))
    assert homes_that_know(cluster, worker) == 0


def test_a_long_lease_holds_with_nodes_that_never_heard_the_worker(cluster):
    worker = joined(cluster, 120_000)
    worker.frozen_until_ms = cluster.world.now_ms + 110_000
    cluster.world.run_for(80_000)
    for node in list(cluster.nodes):
        cluster.restart_node(node)
    cluster.world.run_for(25_000)
    assert homes_that_know(cluster, worker) == cluster.layout.partitions
