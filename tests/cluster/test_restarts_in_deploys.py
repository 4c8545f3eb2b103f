"""Whose declarations govern after nodes of two deploys have restarted on their own disks."""

import pytest

from tests.cluster import histories
from tests.cluster.stage import Stage
from tests.cluster.test_deploys import new_code, old_code
from tidegate.topology.roster import MEMORY_MS


@pytest.fixture
def stage():
    with histories.started(seed=1) as cluster:
        yield Stage(cluster)


def stop_all(stage, nodes, away_ms=0):
    for node in nodes:
        stage.end(node)
    stage.world.run_for(away_ms)


@pytest.mark.parametrize("away_ms", [0, 2 * MEMORY_MS])
@pytest.mark.parametrize("order", [1, -1], ids=["old stops first", "new stops first"])
def test_an_old_node_that_comes_up_alone_governs_only_until_the_new_is_back(stage, order, away_ms):
    old, new = stage.node(old_code()), stage.node(new_code())
    stop_all(stage, [old, new][::order], away_ms)
    stage.node(old_code(), old.disk)
    assert stage.governing() == {old_code().catalog.fingerprint}
    stage.node(new_code(), new.disk)
    stage.start("job", *range(5))
    stage.start("added", "x")
    assert stage.statuses("job") == stage.statuses("added") == ["admitted"]


def test_an_old_node_that_restarts_after_a_visit_of_its_code_does_not_undo_the_deploy(stage):
    old, _ = stage.node(old_code()), stage.node(new_code())
    stage.end(old)
    stage.end(stage.node(old_code()))
    stage.node(old_code(), old.disk)
    assert stage.governing() == {new_code().catalog.fingerprint}


@pytest.mark.parametrize("on_a_used_disk", [True, False])
def test_a_rollback_outlasts_restarts_too(stage, on_a_used_disk):
    first, second = stage.node(new_code()), stage.node(new_code())
    stage.end(first)
    back = stage.node(old_code(), first.disk if on_a_used_disk else None)
    assert stage.governing() == {old_code().catalog.fingerprint}
    stop_all(stage, [back, second])
    stage.node(new_code(), second.disk)
    stage.node(old_code(), back.disk)
    assert stage.governing() == {old_code().catalog.fingerprint}
