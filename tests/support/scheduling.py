"""The order in which xdist's processes take the tests.

Tests in virtual time only compute, and tests on a broker mostly wait. So one process takes the
first kind while the others take the second, each from the slowest on. They meet at the quick
files, and end together. A file stays in one process, which sets up its fixtures once.
"""

from pathlib import PurePosixPath

from xdist.scheduler import LoadFileScheduling

# From the slowest, but after four that start no broker, since the class archive is not yet made.
# A file that takes less than about 20 s needs no place here.
SLOW_ON_BROKERS = (
    *("node_conditions", "migration", "torn_transactions", "client"),
    *("console", "managed_kafka", "durable_runs", "local_broker", "dev", "sources", "node_faults"),
    *("source_positions", "reloading", "registry", "tutorial", "erase", "client_outages"),
    *("docs", "secured_roles", "source_bookmarks", "sources_end_to_end", "monitoring"),
)
SLOW_IN_VIRTUAL_TIME = ("histories", "properties", "drawn_replays", "crash_points", "planted_bugs")
DEALT_OUT = ("test_node_faults",)  # too slow for one process, so each test goes by itself
KEPT_TOGETHER = PurePosixPath("tests/console")  # its files share a deployment and a browser


def rank(scope):
    """The slowest on brokers have the lowest, and the slowest in virtual time the highest."""
    path = PurePosixPath(scope.partition("::")[0])
    on_brokers = path == KEPT_TOGETHER or path.parent.name in ("broker", "formats")
    slow = SLOW_ON_BROKERS if on_brokers else SLOW_IN_VIRTUAL_TIME
    name = path.stem.removeprefix("test_")
    weight = 1 + (len(slow) - slow.index(name) if name in slow else 0)
    return -weight if on_brokers else weight


class FromBothEnds(LoadFileScheduling):
    def _split_scope(self, nodeid):
        file = super()._split_scope(nodeid)
        if PurePosixPath(file).parent == KEPT_TOGETHER:
            return str(KEPT_TOGETHER)
        return nodeid if PurePosixPath(file).stem in DEALT_OUT else file

    def _assign_work_unit(self, node):
        choose = max if node is self.nodes[0] else min
        self.workqueue.move_to_end(choose(self.workqueue, key=rank), last=False)
        super()._assign_work_unit(node)
