"""Runs on a real broker, with workers that are real processes."""

import time
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from tests.outages import steps_run_again
from tests.support.processes import Deployment
from tests.support.run_app import make_app, read_marks
from tests.support.scraping import get, scrape
from tests.support.waiting import wait_until
from tidegate.infra.broker import Broker
from tidegate.infra.ports import free_port
from tidegate.worker.threads import SPARE_THREADS

STEPS = ["first", "second", "inner", "last"]
SHORT_LEASE = ("--lease", "5s")  # so that a lost worker's runs go on sooner


@pytest.fixture
def app(brokers, tmp_path):
    with Deployment(brokers, tmp_path, app_path="tests.support.run_app:app") as deployment:
        yield deployment


@pytest.fixture
def marks(tmp_path):
    (path := tmp_path / "marks").touch()
    return str(path)


def wait_for_workers(app, count):
    wait_until(lambda: len(app.members().workers) == count, 60, f"{count} workers")


def wait_for_marks(marks, count):
    wait_until(lambda: len(read_marks(marks)) >= count, 60, f"{count} steps")


def release(marks):
    Path(f"{marks}.go").touch()


def send_wave(app, marks, numbers, victim):
    """Returns when runs are at every stage, and `victim` is sure to have a step in flight."""
    Path(f"{marks}.go").unlink(missing_ok=True)
    before = len(read_marks(marks))
    starts = [
        {
            "workflow": "parent",
            "id": f"s{n}",
            "delay": 3 * (n - numbers.start) / len(numbers),
            "payload": {"name": f"s{n}", "marks": marks, "seconds": 0.4, "gated": n % 10 == 0},
        }
        for n in numbers
    ]
    app.send("starts", *starts)
    wait_for_marks(marks, before + 2 * len(numbers))
    gated = {(f"s{n}", "second", victim.popen.pid) for n in numbers if n % 10 == 0}
    wait_until(lambda: gated & {each[:3] for each in read_marks(marks)}, 60, "a gated step")


def test_a_thousand_runs_outlast_a_killed_worker_a_killed_node_and_a_frozen_worker(
    app, marks, record_property
):
    node, killed, frozen = app.node(), *(app.command("worker", *SHORT_LEASE) for _ in range(2))
    app.seen("outcomes")
    wait_for_workers(app, 2)

    send_wave(app, marks, range(334), killed)
    killed_at = time.time()
    killed.kill()
    release(marks)
    app.worker()
    app.wait_for("outcomes", 334, workflow="parent")

    send_wave(app, marks, range(334, 667), frozen)
    node.kill()
    release(marks)
    app.node()
    app.wait_for("outcomes", 667, workflow="parent")

    wait_for_workers(app, 2)
    send_wave(app, marks, range(667, 1000), frozen)
    frozen.freeze()
    release(marks)
    app.wait_for("outcomes", 1000, workflow="parent")
    frozen.thaw()
    wait_for_workers(app, 2)

    outcomes = app.all_of("outcomes")
    assert Counter(each["workflow"] for each in outcomes) == {"parent": 1000, "child": 1000}
    parents = {it["start_id"]: it["output"] for it in outcomes if it["workflow"] == "parent"}
    assert parents == {f"s{n}": STEPS for n in range(1000)}
    repeats = assert_only_steps_in_flight_ran_twice(app, marks, [killed, frozen])
    assert {lost.pid for lost, _ in repeats} == {killed.popen.pid, frozen.popen.pid}
    went_on = max(again.at for lost, again in repeats if lost.pid == killed.popen.pid) - killed_at
    record_property("seconds until a killed worker's last run went on", went_on)
    print(f"{len(repeats)} steps ran twice; a killed worker's runs went on within {went_on:.1f} s")
    assert went_on < 15


def assert_only_steps_in_flight_ran_twice(app, marks, lost_workers):
    """Such a step is the last that a lost worker began for its run, and had no record then."""
    names = {each["run_id"]: each["payload"]["name"] for each in app.all_of("admissions")}
    records = [each for each in app.all_of("ledger") if each["type"] == "step"]
    recorded_at = {(names[it["subject"]], it["detail"]["name"]): it["at"] for it in records}
    executions, last_begun = defaultdict(list), {}
    for each in read_marks(marks):
        executions[each.name, each.step].append(each)
        last_begun[each.name, each.pid] = each
    assert len(records) == len(recorded_at) == len(executions) == 1000 * len(STEPS)
    lost_pids = [each.popen.pid for each in lost_workers]
    repeats = []
    for step, found in executions.items():
        if len(found) > 1:
            lost, again = sorted(found, key=lambda each: (each.pid not in lost_pids, each.at))
            assert lost.pid in lost_pids and last_begun[lost.name, lost.pid] == lost
            assert again.at * 1000 < recorded_at[step]
            repeats.append((lost, again))
    return repeats


def test_a_body_that_blocks_the_event_loop_costs_no_other_run_its_worker(app, marks):
    app.command("worker", "--lease", "3s")
    app.thread_node(app=make_app(app.name)).ready()
    app.start("held", "neighbour", name="neighbour", marks=marks)
    wait_for_marks(marks, 1)
    [before] = wait_until(lambda: app.members().workers)
    app.start("blocking", "culprit", name="culprit", marks=marks, seconds=6)
    wait_for_marks(marks, 2)
    release(marks)
    app.wait_for("outcomes", 2, status="succeeded")
    assert [each.step for each in read_marks(marks)] == ["hold", "block", "after"]
    assert [each.id for each in app.members().workers] == [before.id]


def test_a_step_that_holds_the_interpreter_for_seven_seconds_runs_once(app, marks):
    app.worker()
    app.thread_node(app=make_app(app.name)).ready()
    app.start("held", "neighbour", name="neighbour", marks=marks)
    wait_for_marks(marks, 1)
    app.start("hogging", "culprit", name="culprit", marks=marks, seconds=7)
    app.wait_for("outcomes", status="succeeded")
    release(marks)
    app.wait_for("outcomes", 2, status="succeeded")
    assert [each.step for each in read_marks(marks)] == ["hold", "hog", "after"]


def test_a_pause_of_kafka_for_twelve_seconds_runs_no_step_again(tmp_path):
    with Broker(data_dir=tmp_path / "kafka") as broker:

        def pause():
            broker.freeze()
            time.sleep(12)
            broker.thaw()

        assert steps_run_again(broker.address, tmp_path, lambda _: pause()) == []


def test_a_worker_stops_with_no_node_and_its_last_result_is_kept(app, marks):
    leaving, node = app.worker(), app.thread_node(app=make_app(app.name)).ready()
    app.start("held", "a", name="a", marks=marks)
    wait_for_marks(marks, 1)
    node.stop()
    leaving.popen.terminate()
    release(marks)
    assert leaving.wait() == 0
    app.worker()
    app.thread_node(app=make_app(app.name))
    app.wait_for("outcomes", status="succeeded")
    assert [each.step for each in read_marks(marks)] == ["hold", "after"]


def test_a_worker_whose_threads_all_hang_is_unhealthy_and_hands_its_runs_back(app, marks):
    port, threads = free_port(), 2 + SPARE_THREADS
    sick = app.command("worker", "--capacity", 2, "--metrics-port", port)
    app.thread_node(app=make_app(app.name)).ready()
    app.start("hanging", "culprit", name="culprit", marks=marks, seconds=threads + 4)
    wait_until(lambda: f"{threads} of its {threads} threads hang" in str(get(port, "/healthz")), 60)
    assert get(port, "/healthz")[0] == 503
    assert scrape(port)["tidegate_worker_threads", "lost"] == threads
    release(marks)
    app.start("held", "other", name="other", marks=marks)
    wait_until(lambda: scrape(port)["tidegate_worker_runs",] == 0, 60, "its runs to leave")

    heir = app.worker()
    app.wait_for("outcomes", 2, status="succeeded")
    assert Counter((each.step, each.pid) for each in read_marks(marks)) == {
        ("hang", sick.popen.pid): threads,
        ("hang", heir.popen.pid): 4,
        ("hold", heir.popen.pid): 1,
        ("after", heir.popen.pid): 1,
    }
    sick.stop()


def test_sigterm_lets_steps_in_flight_finish_and_hands_their_runs_to_another_worker(app, marks):
    leaving = app.worker()
    app.thread_node(app=make_app(app.name)).ready()
    for name in "abc":
        app.start("held", name, name=name, marks=marks)
    wait_for_marks(marks, 3)
    leaving.popen.terminate()
    heir = app.worker()
    wait_for_workers(app, 2)
    assert leaving.running
    release(marks)
    assert leaving.wait() == 0
    app.wait_for("outcomes", 3, status="succeeded")
    executed = Counter((each.step, each.pid) for each in read_marks(marks))
    assert executed == {("hold", leaving.popen.pid): 3, ("after", heir.popen.pid): 3}


def test_a_stopping_worker_names_the_step_that_it_waits_for_until_a_second_sigterm(app, marks):
    worker = app.worker()
    app.thread_node(app=make_app(app.name)).ready()
    app.start("held", "a", name="a", marks=marks)
    wait_for_marks(marks, 1)
    gave_up = "stopping without step 'hold'"
    wait_until(lambda: gave_up in worker.output or worker.popen.terminate(), 30, gave_up)
    assert worker.wait() == 0
    assert "waiting for step 'hold' of held (run " in worker.output


def test_a_body_that_kills_its_process_is_parked_and_its_neighbour_is_not(app, marks):
    workers = [app.command("worker", *SHORT_LEASE)]
    app.thread_node(app=make_app(app.name, max_crashes=2)).ready()
    app.start("held", "neighbour", name="neighbour", marks=marks)
    wait_for_marks(marks, 1)
    app.start("deadly", "culprit", name="culprit", marks=marks)
    assert workers[0].wait() == 70
    release(marks)

    def supervised():
        if not workers[-1].running:
            workers.append(app.command("worker", *SHORT_LEASE))
        return app.seen("outcomes") and app.seen("ledger", type="parked")

    [parked] = wait_until(supervised, 90, "one run to end and the other to be parked")
    assert (parked["workflow"], parked["detail"]["error"]["type"]) == ("deadly", "CrashLoop")
    assert [(it["start_id"], it["status"]) for it in app.seen("outcomes")] == [
        ("neighbour", "succeeded")
    ]
    assert [each.step for each in read_marks(marks)].count("die") == 2
