"""The commands that publish, read and repair, against a node and a worker."""

import json
from base64 import b64decode

import pytest

from tests.support.client_app import Job, make_app
from tests.support.served_app import ServedApp
from tests.support.waiting import wait_until

HOSTILE = "\x1b[2J\x9b31m\u202e[bold]<b>\x07"


@pytest.fixture(scope="module")
def served(brokers, tmp_path_factory):
    with ServedApp(brokers, tmp_path_factory.mktemp("commands")) as served:
        yield served


def test_every_control_through_a_pause_a_redeploy_why_and_a_cancel(served):
    def start(n):
        payload = json.dumps({"key": "acme", "n": n, "text": str(n)})
        assert served.run("start", "everything", payload, "--id", f"s{n}") == f"s{n}\n"
        served.until("everything", f"s{n}", "pause")

    def work(status):
        return served.json("runs", "--workflow", "everything", "--status", status)

    served.run("pause", "everything", "--by", "ana", "--reason", "maintenance")
    for n in (4, 3, 2, 1):
        start(n)
    assert "paused by ana (maintenance)" in served.run("why", "everything", "s1")
    served.stop_node()
    assert "no node" in served.run("status", code=1)
    served.start_node(make_app(served.name, limit=2))
    assert "paused, 4 at pause" in served.run("status")
    assert served.records("admissions", workflow="everything") == []

    served.run("unpause", "everything")
    wait_until(lambda: len(work("running")) == len(work("concurrency")) == 2)
    holders = [each["run_id"] for each in work("running")]
    first_in_line = max(each["start_id"] for each in work("concurrency"))
    why = served.run("why", "everything", first_in_line)
    assert "all 2 concurrency slots at key 'acme' are held by" in why
    assert all(run_id in why for run_id in holders)
    (queue,) = served.json("list", "keys", "--workflow", "everything")
    assert (queue["key"], queue["limit"], queue["waiting"]) == ("acme", 2, 2)

    served.run("cancel", holders[0], "--reason", "stuck")
    served.until("everything", first_in_line, "running")
    assert "was cancelled" in served.run("why", holders[0])
    assert "Nothing to do" in served.run("cancel", holders[0])
    by_key = ["--idempotency-key", "acme", "--idempotency-key", first_in_line[1:]]
    assert served.json("describe", "everything", *by_key)[0]["start_id"] == first_in_line
    served.run("emit", "dropped", '{"key": "acme"}')
    served.until("everything", first_in_line, "cancelled")


def test_a_file_with_a_bad_line_publishes_nothing_and_a_good_one_counts_once(served, tmp_path):
    path = tmp_path / "jobs.jsonl"
    path.write_text('{"key": "file"}\n\n{"key": "file", "n": "x"}\n')
    assert "jobs.jsonl, line 3: workflow 'double'" in served.run(
        "start", "double", "--file", path, code=1
    )
    assert not any(each["payload"].get("key") == "file" for each in served.records("starts"))
    for _ in range(2):
        arguments = ["double", "--file", "-", "--id", "f", "--wait"]
        outputs = served.json("start", *arguments, stdin='{"n": 1}\r\n{"n": 2}')
        assert [each["n"] for each in outputs] == [2, 4]
    assert len(served.records("receipts", start_id="f:2")) == 1


def test_bulk_cancel_and_restart_act_on_what_the_filters_find(served):
    for tenant in ("a", "b"):
        handles = served.client.start_many("single", [Job(key=tenant)] * 3, tenant=tenant)
        served.until("single", handles[-1].start_id, "concurrency")
    filters = ["--workflow", "single", "--tenant", "a"]
    assert "Would cancel 2 waiting starts and 1 run" in served.run("cancel", *filters, "--dry-run")
    assert len(served.json("runs", *filters)) == 3
    assert "Cancelled 2 waiting starts and 1 run" in served.run("cancel", *filters)
    wait_until(lambda: [each["state"] for each in served.json("runs", *filters)] == ["cancelled"])
    assert served.run("runs", "--workflow", "single").count("concurrency at key 'b'") == 2
    assert "--all" in served.run("cancel", code=2)

    for handle in served.client.start_many("broken", [Job()] * 2, tenant="again"):
        served.until("broken", handle.start_id, "failed")
    assert served.json("restart", "--tenant", "again", "--error-type", "Other") == []
    assert "Restarted 2 runs" in served.run("restart", "--tenant", "again", "--since", "1h")
    wait_until(lambda: len(served.records("outcomes", tenant="again", generation=2)) == 2)


def test_bulk_cancel_and_restart_refuse_a_batch_of_which_only_some_items_match(served):
    def run_of(*keys):
        handles = served.client.start_many("paired", [Job(key=it) for it in keys], tenant="pair")
        return served.until("paired", handles[0].start_id, "running")["run_id"]

    def states():
        return [served.client.describe(it).result["state"] for it in (mixed, alike)]

    mixed, alike = run_of("other", "mine"), run_of("mine", "mine")
    assert "cancel 1 run, but not 1 run" in served.run("cancel", "--label", "key=mine", "--dry-run")
    printed = served.run("cancel", "--label", "key=mine", code=1)
    assert f"an item of run {mixed}" in printed and "Cancelled 1 run." in printed
    wait_until(lambda: states() == ["running", "cancelled"])

    alike = run_of("mine", "mine")
    for run_id in (mixed, alike):
        served.run("finish", run_id, "--status", "failed")
    printed = served.run("restart", "--label", "key=mine", code=1)
    assert "only some items match" in printed and "Restarted 1 run." in printed
    wait_until(lambda: states() == ["failed", "running"])


def test_a_start_brings_a_signal_and_a_singleton_key_names_its_holder(served):
    start, by_key = ("start", "entity", '{"n": 3}'), ("--singleton-key", "k")
    assert "valid integer" in served.run(*start, "--signal", "add", '"x"', code=1)
    for n in "12":
        served.run(*start, "--id", n, "--signal", "add", n)
    served.until("entity", "2", "skipped")
    assert served.json("describe", "entity", *by_key)[0]["start_id"] == "1"
    assert "holder" in served.run("signal", "entity", "add", "3", *by_key)
    assert json.loads(served.run("result", "entity", "2")) == [1, 2, 3]
    assert "not found" in served.run("cancel", "entity", *by_key, code=1)


def test_each_other_op_has_a_command(served):
    served.run("start", "talker", '{"n": 1}', "--id", "t")
    assert served.run("update", "talker", "t", "add", '{"n": 2}') == "3\n"
    run_id = served.until("talker", "t", "sleeping")["run_id"]
    assert "waits for the signal 'go'" in served.run("why", run_id)
    assert "not declared" in served.run("signal", run_id, "stop", "{}", code=1)
    served.run("signal", run_id, "go", '{"n": 4}')
    assert served.run("result", run_id) == "7\n"
    assert served.json("watch", run_id) == [{"state": "succeeded", "progress": 3}]
    assert "progress    3" in served.run("describe", run_id)
    assert served.run("describe", run_id, "--step", "count") == '""\n'
    assert "no step 'cont'" in served.run("describe", run_id, "--step", "cont", code=1)

    served.run("start", "outside", "--id", "o")
    run_id = served.until("outside", "o", "running")["run_id"]
    assert served.run("heartbeat", run_id, "--executor", "one") == "continue\n"
    assert "owned by" in served.run("heartbeat", run_id, "--executor", "two", code=1)
    served.run("finish", run_id, "--error", "disk full", "--error-type", "OSError")
    assert "OSError: disk full" in served.run("result", "outside", "o", code=1)

    served.run("start", "fragile", "--id", "p")
    served.until("fragile", "p", "parked")
    assert "tidegate resume" in served.run("why", "fragile", "p")
    assert served.json("resume", "fragile", "p")[0]["status"] == "confirmed"
    served.run("terminate", "fragile", "p")
    served.until("fragile", "p", "cancelled")
    assert "cancelled" in served.run("watch", "fragile", "p", code=1)
    assert "0 runs" in served.run("release-budget", "tokens")
    assert "not found" in served.run("why", "no-such-run", code=1)
    assert "Europe/Paris" in served.run("list", "schedules")


def test_users_text_reaches_no_terminal_as_control_codes(served):
    handle = served.client.start("broken", Job(text=HOSTILE), id="\x9b2J\u202e")
    run_id = served.until("broken", handle.start_id, "failed")["run_id"]
    printed = [
        served.run("describe", run_id),
        served.run("runs", "--workflow", "broken"),
        served.run("result", run_id, code=1),
        served.run("tail", "starts", "receipts", "ledger", "outcomes", "--no-follow"),
        served.run("tail", "starts", "--no-follow", "--json"),
    ]
    for text in printed:
        assert r"\u001b[2J\u009b31m\u202e[bold]<b>" in text
        assert not any(code in text for code in ("\x1b[2J", "\x9b", "\u202e", "\x07"))
    assert served.records("starts", id=handle.start_id)[0]["payload"]["text"] == HOSTILE


def test_tail_merges_partitions_by_time_and_simulate_reads_it(served, tmp_path, monkeypatch):
    monkeypatch.setattr("tidegate.client.tailing._MOST_HELD", 4)
    served.client.start_many("latest", [Job(key=str(n % 50)) for n in range(200)], tenant="tail")
    served.client.emit("dropped", Job(key="tail"))
    recorded = served.run("tail", "starts", "events", "--no-follow", "--json")
    lines = [json.loads(line) for line in recorded.splitlines()]
    assert {tuple(line) for line in lines} == {("t", "topic", "value")}
    assert [line["t"] for line in lines] == sorted(line["t"] for line in lines)
    assert sum(line["value"].get("tenant") == "tail" for line in lines) == 200
    assert served.json("tail", "starts", "--since", "now", "--no-follow") == []
    assert len(served.json("tail", "starts", "--limit", 3)) == 3
    (tmp_path / "traffic.jsonl").write_text(recorded)
    assert served.run("simulate", tmp_path / "traffic.jsonl").count('"superseded"') == 150


def test_a_backfill_starts_each_past_slot_once(served):
    arguments = ["leap", "--from", "2016-02-29", "--to", "2024-02-28"]
    assert "Would publish 2 past slots" in served.run("backfill", *arguments, "--dry-run")
    served.run("backfill", *arguments)
    slots = served.json("backfill", *arguments)
    assert [served.client.handle("leap", it["start_id"]).result(30) for it in slots] == [2016, 2020]
    assert len(served.records("receipts", workflow="leap")) == 2


def test_bad_input_is_dead_lettered_once_and_a_repeated_retry_runs_it_once(served):
    def start(workflow, **more):
        return json.dumps({"workflow": workflow, "payload": {}, "tenant": "bad", **more}).encode()

    def barrier(name):
        producer.produce(topic, start("double", id=name, tenant=None), partition=0)
        producer.flush(30)
        served.client.handle("double", name).result(30)

    producer, topic = served.kafka.producer(), f"{served.name}.starts"
    good = start("double")
    for value in (good, None, b"not JSON", b"[]", start("double", id=""), good, start("newer")):
        producer.produce(topic, value, partition=0)
    barrier("before")
    served.stop_node()
    served.start_node(later := make_app(served.name, later=True))
    barrier("after")
    letters = sorted(served.json("dead-letters list"), key=lambda each: each["offset"])
    assert len(letters) == len(served.records("dead-letters")) == 5
    assert len(served.records("admissions", tenant="bad")) == 2
    assert b64decode(letters[-1]["value"]) == start("newer")
    assert "unknown workflow 'newer'" in served.run("dead-letters retry", letters[-1]["id"], code=1)

    served.run("dead-letters retry", "--match", "newer", app=later)
    assert "Sent 1 of 5" in served.run("dead-letters retry", "--all", app=later, code=1)
    retried = [it for it in served.records("starts", workflow="newer") if "id" in it]
    assert len(retried) == 2 and retried[0] == retried[1]
    served.until("newer", retried[0]["id"], "running")
    [remembered] = filter(None, (it["retried"] for it in served.json("dead-letters list")))
    assert remembered["affected"][0]["start_id"] == retried[0]["id"]
    assert f"see start {retried[0]['id']} of newer" in served.run("dead-letters list")
    assert len(served.records("admissions", workflow="newer")) == 1


def test_a_limit_is_listed_set_and_reset(served):
    name = "concurrency/single(key)"

    def limit(command, *words, code=0):
        return served.run(f"limit {command}", *words, code=code)

    assert name in limit("set", "single", 2, code=1)
    assert "lasts until it is reset" in limit("set", name, 0, "--by", "ana")
    for n in range(3):
        served.run("start", "single", '{"key": "tier"}', "--id", f"t{n}")
        served.until("single", f"t{n}", "concurrency")
    assert "set from 1 to 0 for all keys by ana" in served.run("why", "single", "t0")
    assert name in served.run("list", "keys")

    assert "at key 'tier'. It ends in " in limit("set", name, 2, "--key", "tier", "--for", "24h")
    served.until("single", "t1", "running")
    served.stop_node()
    served.start_node(make_app(served.name))
    listed = map(json.loads, limit("list", "--workflow", "single", "--json").splitlines())
    assert [(it["key"], it["limit"]) for it in listed] == [(None, 0), ("tier", 2)]
    assert "throttle/everything" in limit("list")

    limit("set", name, 3)
    served.until("single", "t2", "concurrency")
    limit("reset", name, "--key", "tier")
    served.until("single", "t2", "running")
    limit("reset", name)
    assert "There are no limits" in served.run("list", "limits")
    assert len(served.records("ledger", subject=name)) == 5
