import json
from base64 import b64decode

from rocksdict import AccessType, Options, Rdict

from tests.support.processes import Deployment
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
