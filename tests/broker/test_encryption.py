import json
from base64 import b64decode
from itertools import islice

import pytest
from rocksdict import AccessType, Options, Rdict

from tests.support.processes import Deployment, Process
from tests.support.secret_app import Note, make_app
from tidegate import Client, NotAdmitted, RunFailed
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.sealing import Sealer, new_key

SECRET, PUBLIC = "s3cr3t-marker", "publ1c-marker"


def stored_rows(folder):
    """RocksDB may compress its files, so their rows are searched too."""
    [current] = folder.rglob("CURRENT")
    store = Rdict(str(current.parent), Options(raw_mode=True), access_type=AccessType.read_only())
    try:
        return b"".join(key + value for key, value in store.items())
    finally:
        store.close()


def test_a_secret_is_stored_nowhere_and_runs_go_on_across_a_rotation(
    brokers, tmp_path, monkeypatch
):
    old, new = new_key(), new_key()
    note = {"key": "k", "text": SECRET}
    with Deployment(brokers, tmp_path, app_path="tests.support.secret_app:app") as deployment:

        def launch(*keys):
            monkeypatch.setenv("TIDEGATE_ENCRYPTION_KEYS", ",".join(keys))
            return deployment.worker(), deployment.node()

        def control(op, **fields):
            deployment.send("controls", {"op": op, "id": op, **fields})
            [reply] = deployment.wait_for("replies", request_id=op)
            assert reply["status"] == "confirmed"
            return reply.get("result")

        def opened(value):
            return json.loads(Sealer([new]).open(json.dumps(value, separators=",:").encode()))

        deployment.create_topics()
        processes = launch(old)
        deployment.start("parent", "p", **note)
        deployment.start("failing", "f1", **note)
        deployment.start("open", "o", key="k", text=PUBLIC)
        deployment.send("events", {"name": "told", "payload": note})
        deployment.wait_for("ledger", type="step")
        for process in processes:
            process.stop()

        processes += launch(new, old)
        target = {"workflow": "parent", "start_id": "p"}
        control("describe", **target)
        control("signal", **target, name="go", payload=note)
        assert opened(control("update", **target, name="ask", payload=note)) == SECRET
        [outcome] = deployment.wait_for("outcomes", workflow="parent")
        assert opened(outcome["output"]) == [SECRET] * 4

        deployment.start("failing", "f2", **note)
        deployment.wait_for("outcomes", workflow="handler", status="succeeded")
        deployment.start("outside", "x", **note)
        [admission] = deployment.wait_for("admissions", workflow="outside")
        assert opened(admission["payload"]) == note
        control("finish", run_id=admission["run_id"], status="succeeded", output=SECRET)

        deployment.start("parent", "invalid", key=[SECRET], text=SECRET)
        deployment.send("starts", b"not JSON: " + SECRET.encode())
        deployment.send("events", {"name": "told", "payload": {"text": SECRET}})
        deployment.wait_for("dead-letters", 3)
        for process in processes[2:]:
            process.stop()

        topics = {
            name.split(".")[1]: [
                each.value() or b"" for each in deployment.kafka.read(name, "read_uncommitted")
            ]
            for name in deployment.kafka.topics(f"{deployment.name}.")
        }
        letters = deployment.all_of("dead-letters")

    del topics["starts"], topics["controls"]  # the producer's own records
    topics["events"] = [each for each in topics["events"] if b'"told"' not in each]
    state = tmp_path / "a"
    places = {name: b"".join(values) for name, values in topics.items()} | {
        "files": b"".join(each.read_bytes() for each in state.rglob("*") if each.is_file()),
        "rows": stored_rows(state),
        "logs": "".join(each.output for each in processes).encode(),
        "dead values": b"".join(b64decode(each["value"]) for each in letters),
    }
    assert [name for name, data in places.items() if SECRET.encode() in data] == []
    assert all(places[name] for name in ("asks", "tasks", "events", "files"))
    assert all(PUBLIC.encode() in places[name] for name in ("commands", "changelog", "rows"))


def test_with_the_python_client_a_secret_is_in_no_topic_at_all(brokers, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_ENCRYPTION_KEYS", new_key())
    note, app_path = Note(key="k", text=SECRET), "tests.support.secret_app:app"
    with Deployment(brokers, tmp_path, partitions=2, app_path=app_path) as deployment:

        def command(*words):
            flags = ["--brokers", brokers]
            env, log = {"TIDEGATE_TEST_APP": deployment.name}, tmp_path / "command.log"
            process = Process([*words, *flags], log, env)
            assert process.wait() == 0, process.output
            return process.output

        deployment.create_topics()
        processes = deployment.worker(), deployment.node()
        with Client(make_app(deployment.name, keys=[]), brokers) as keyless:
            with pytest.raises(ConfigError, match="no encryption key"):
                keyless.start("parent", note)
            keyless.start("open", Note(key="k", text=PUBLIC))
        with Client(make_app(deployment.name), brokers) as client:
            parent, careless = client.start("parent", note), client.start("careless", note)
            client.start("outside", note)
            [admission] = deployment.wait_for("admissions", workflow="outside")
            client.finish(admission["run_id"], "failed", output=SECRET, error=ValueError(SECRET))
            client.emit("told", note)
            assert client.signal(parent, "go", note).status == "confirmed"
            assert client.update(parent, "ask", note).result == SECRET
            assert parent.result(60) == [SECRET] * 4
            with pytest.raises(RunFailed, match=SECRET):
                careless.result(60)
            with pytest.raises(NotAdmitted, match=SECRET):
                client.start("numbered", note).result(60)
            count = len(deployment.wait_for("outcomes", 6))
            with client.outcomes(timeout=60) as outcomes:
                errors = {it.workflow: it.error for it in islice(outcomes, count) if it.error}
        assert errors.keys() == {"outside", "careless", "plain_child"}
        assert all(SECRET in each.message for each in errors.values())
        listed = command("dead-letters", "list", app_path)
        assert f"ValueError(\"invalid literal for int() with base 10: '{SECRET}'" in listed
        for process in processes:
            process.stop()

        topics = {
            name.split(".")[1]: b"".join(
                map(whole, deployment.kafka.read(name, "read_uncommitted"))
            )
            for name in deployment.kafka.topics(f"{deployment.name}.")
        }
        letters = b"".join(b64decode(it["value"]) for it in deployment.all_of("dead-letters"))

    places = topics | {"rows": stored_rows(tmp_path / "a"), "dead values": letters}
    assert [name for name, data in places.items() if SECRET.encode() in data] == []
    assert all(b"$sealed" in places[it] for it in ("starts", "events", "controls", "dead values"))
    assert all(PUBLIC.encode() in places[it] for it in ("starts", "admissions", "changelog"))


def whole(message):
    headers = (value for _, value in message.headers() or ())
    return b"".join(filter(None, [message.key(), message.value(), *headers]))
