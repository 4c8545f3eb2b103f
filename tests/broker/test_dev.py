"""`tidegate dev` and the demo, as processes."""

import signal
import subprocess
import sys
import uuid

from tests.support import client_app
from tests.support.launching import leaves_nothing, says
from tests.support.plain_kafka import PlainKafka
from tests.support.processes import ROOT
from tidegate import Client
from tidegate.infra.ports import free_port


def test_the_demo_shows_each_kind_of_decision_and_exits():
    done = subprocess.run(
        [sys.executable, "examples/demo.py"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for word in (
        "superseded",
        "a batch of 3",
        "queued",
        "is held by run",
        "cancelled",
        "succeeded",
    ):
        assert word in done.stdout


def test_dev_runs_its_own_kafka_and_a_sigkill_leaves_nothing(launch, tmp_path):
    flags = ["--broker-port", port := free_port(), "--port", free_port(), "--partitions", 1]
    dev = launch("dev", "examples/reindex.py", "--state-dir", tmp_path / "state", *flags)
    says(dev, "docs is ready")
    edit = '{"tenant": "acme", "doc": "plan", "rev": 1}'
    launch("start", "examples/reindex.py", "reindex", edit, "--brokers", f"127.0.0.1:{port}")
    says(dev, '["plan@1"]')
    leaves_nothing(dev, signal.SIGKILL)
    assert (tmp_path / "state/broker/kafka/docs.starts-0").is_dir()


def test_dev_runs_sources_whose_dead_letters_can_be_retried(launch, brokers, tmp_path):
    name, spec = f"d{uuid.uuid4().hex[:8]}", "tests.support.client_app"
    env = {
        "TIDEGATE_BROKERS": brokers,
        "TIDEGATE_TEST_APP": name,
        "TIDEGATE_TEST_KEY": client_app.KEY,
    }
    kafka = PlainKafka(brokers)
    kafka.create(f"{name}-orders")
    kafka.write(f"{name}-orders", [b'{"n": 1}', b"{'n': 2}"])
    flags = ["--state-dir", tmp_path, "--partitions", 1, "--port", free_port()]
    dev = launch("dev", f"{spec}:app", *flags, env=env)
    says(dev, "dead letter")
    for _ in range(2):
        retry = launch("dead-letters", "retry", f"{spec}:later", "--all", env=env)
        assert retry.wait() == 0, retry.output
    with Client(client_app.make_app(name), brokers) as client:
        client.start("double", {"n": 3}).result(30)
        assert sorted(each.output["n"] for each in client.outcomes(timeout=1)) == [2, 4, 6]
    assert leaves_nothing(dev, signal.SIGINT) == 0
    assert "Traceback" not in dev.output


def test_a_command_that_cannot_reach_kafka_says_so_once(launch, tmp_path):
    flags = [
        "examples/reindex.py",
        "--brokers",
        f"127.0.0.1:{free_port()}",
        "--state-dir",
        tmp_path,
    ]
    for process in [launch(command, *flags) for command in ("node", "worker", "tail")]:
        assert process.wait() == 1
        (line,) = process.output.splitlines()
        assert line.startswith("Error: cannot reach Kafka at 127.0.0.1:")
