"""`tidegate check` reads live runs from a real Kafka, with or without a node."""

import json

from click.testing import CliRunner

from tests.broker.test_replay import sizes
from tests.support.processes import Deployment
from tests.support.served_app import thread_worker
from tidegate.cli import tidegate

CODE = """
from tests.support.fault_app import Job, make_app
from tidegate import App

same, renamed = make_app({name!r}), App({name!r})

@renamed.workflow
async def sleepy(ctx, job: Job) -> None:
    await ctx.step("earlier", open, job.marks, "w")
"""


def test_it_reads_runs_that_move_needs_no_node_and_writes_nothing(brokers, tmp_path, monkeypatch):
    def check(name, *flags):
        arguments = ["check", f"{code}:{name}", "--brokers", brokers, *map(str, flags)]
        return CliRunner().invoke(tidegate, arguments, catch_exceptions=False)

    monkeypatch.setattr("tidegate.cli.check.on_stop", bool)
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    with Deployment(brokers, tmp_path, partitions=2) as app:
        code, marks, saved = tmp_path / f"{app.name}.py", tmp_path / "marks", tmp_path / "saved"
        code.write_text(CODE.format(name=app.name))
        assert "has no topics" in check("same").stderr
        node = app.thread_node().ready()
        with thread_worker(app.app, app.settings()):
            for n in range(10):
                app.start("sleepy", f"s{n}", seconds=3600, marks=str(marks))
            app.start("outside", "external")
            app.wait_for("ledger", 10, type="step")
            for n in range(200):
                app.start("sleepy", f"brief{n}", seconds=n / 200)
            assert check("same").exit_code == 0
            app.wait_for("outcomes", 200)
        node.stop()
        before = sizes(app), marks.read_text()
        assert check("same", "--save", saved).output == "Checked 10 runs: none would break.\n"
        done = check("renamed", "--json")
        findings = list(map(json.loads, done.stdout.splitlines()))
        admitted = {each["start_id"]: each["run_id"] for each in app.seen("admissions")}
        assert done.exit_code == 1
        assert {(each["run_id"], *each["calls"]) for each in findings} == {
            (admitted[f"s{n}"], "before", "nap") for n in range(10)
        }
        assert check("renamed", "--json", "--file", saved).stdout == done.stdout
        assert (sizes(app), marks.read_text()) == before
        assert list(scratch.iterdir()) == []
