import pytest

from tests.support.processes import Process


@pytest.fixture
def launch(tmp_path):
    processes = []

    def launch(*arguments, env=None):
        processes.append(Process(arguments, tmp_path / f"{len(processes)}.log", env))
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()
