"""Ended runs on a real Kafka: they lie in `history`, and any node can read them."""

import pytest

from tests.broker.test_encryption import stored_rows
from tests.support.processes import Deployment
from tests.support.served_app import thread_worker
from tidegate import App, Client, PermanentError, RunFailed
from tidegate.schemas.errors import ConfigError
from tidegate.topology.repartition import repartition
from tidegate.topology.replay import replay

TEXTS = {f"s{n}": f"marker-{n}-" * (50_000 if n == 0 else 100) for n in range(40)}


def make_app(name, calls):
    app = App(name)

    @app.workflow(labels={"length": len})
    async def flow(ctx, text: str) -> str:
        await ctx.step("note", calls.append, text)
        copies = [await ctx.step(f"copy {n}", str, text, result_type=str) for n in range(3)]
        if ctx.generation == 1 and len(text) > 1000:
            raise PermanentError("too long")
        return copies[-1]

    return app


def test_ended_runs_are_on_no_disk_and_outlast_its_loss_and_a_repartition(brokers, tmp_path):
    calls = []

    def assert_all_are_read(texts):
        handles = {name: client.handle("flow", name) for name in texts}
        assert {name: it.result(timeout=60) for name, it in handles.items()} == texts
        assert len(client.describe("flow", "s1").result["steps"]) == 4
        listed = client.list(labels={"length": 900}).result["items"]
        assert sorted(it["start_id"] for it in listed) == [f"s{n}" for n in range(1, 10)]

    with (
        Deployment(brokers, tmp_path, partitions=2) as on,
        Client(app := make_app(on.name, calls), brokers) as client,
    ):
        node = on.thread_node("a", app).ready()
        with thread_worker(app, on.settings()):
            for name, text in TEXTS.items():
                client.start("flow", text, id=name)
            on.wait_for("outcomes", len(TEXTS))
            node.stop()
            assert b"marker" not in stored_rows(tmp_path / "a")
            assert replay(on.name, on.settings("x"), "commands") == replay(
                on.name, on.settings("y")
            )

            node = on.thread_node("empty", app).ready()
            assert_all_are_read({name: text for name, text in TEXTS.items() if name != "s0"})
            with pytest.raises(RunFailed, match="too long"):
                client.handle("flow", "s0").result(timeout=60)
            node.stop()

            repartition(on.name, on.settings("x"), 3)
            node = on.thread_node("a", app).ready()
            assert client.restart("flow", "s0", timeout=60).status == "confirmed"
            on.wait_for("outcomes", 1, start_id="s0", status="succeeded")
            assert_all_are_read(TEXTS)
            node.stop()
        assert sorted(calls) == sorted(TEXTS.values())
        assert b"marker" not in stored_rows(tmp_path / "a")
        replay(on.name, on.settings("x"), "commands")  # which compares it with the changelog

        [name] = on.kafka.topics(on.topic("history.2"))
        on.kafka.admin.delete_topics([name])[name].result(30)
        with pytest.raises(ConfigError, match=r"history\.2"):
            on.thread_node("a", app).ready()
