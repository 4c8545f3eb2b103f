import pytest

from tests.runs.support import Trace
from tidegate import App, Simulation


@pytest.fixture
def app():
    return App("runs")


@pytest.fixture
def trace():
    return Trace()


@pytest.fixture
def simulate(trace, caplog):
    """Makes simulations, and checks afterwards that no ended run has left anything behind."""
    made = []

    def make(app, **options):
        made.append(Simulation(app, **{"partitions": 3, **options}))
        trace.sim = made[-1]
        return made[-1]

    yield make
    for sim in made:
        with sim:
            if len(sim.outcomes()) == len(sim.admissions()):
                assert_holds_nothing(sim)
    crashes = [each for each in caplog.get_records("call") if each.name == "asyncio"]
    assert not [each.message for each in crashes if "Exception in callback" in each.message]


def assert_holds_nothing(sim):
    node = sim._engine.node
    node.flush()
    for partition in node.partitions:
        tables = partition.turn.tables()
        assert not [name for name in "rwmR^%&ABhquUv!" if tables[name].scan("", 1)]
        assert not partition.turn.meta.loads and not partition.turn.lanes.demands
    assert not [name for name, worker in sim._engine.workers.items() if worker.in_memory]
