import json

import pytest
from click.testing import CliRunner

from tidegate.cli import tidegate

APPS = """
from pydantic import BaseModel
from tidegate import App, CancelOn, Concurrency, Debounce, Schedule, Throttle

class Edit(BaseModel):
    doc: str

def declare(**controls):
    app = App("docs")
    app.event("deleted", Edit, key="doc")

    @app.workflow(cancel_on=CancelOn("deleted", key="doc"), **controls)
    async def reindex(ctx, edit: Edit):
        await ctx.sleep("settle", "1h")
        return edit.doc

    return app

serial = declare(concurrency=Concurrency(1, key="doc"))
debounced = declare(debounce=Debounce(5, key="doc"))
nightly = declare(schedule=Schedule("0 3 * * *", "UTC", payload={"doc": "all"}))
capped_nightly = declare(
    schedule=Schedule("0 3 * * *", "UTC", payload={"doc": "all"}), concurrency=Concurrency(1)
)
quota = declare(throttle=Throttle(10, "1m", pool="tokens", cost=7, fair="doc", max_waiting=2))
stepped = App("docs")

@stepped.workflow(name="reindex")
async def call(ctx, edit: Edit):
    await ctx.step("call", lambda: None, throttle=Throttle(1, "1m", pool="api"))
"""


def start(t, doc="a", **line):
    value = {"workflow": "reindex", "payload": {"doc": doc}}
    return {"t": t, "topic": "starts", "value": value, **line}


@pytest.fixture(scope="module")
def apps(tmp_path_factory):
    path = tmp_path_factory.mktemp("apps") / "simulated_apps.py"
    path.write_text(APPS)
    return path


@pytest.fixture
def simulate(apps):
    def run(app, lines, *flags):
        text = "".join(f"{json.dumps(line)}\n" for line in lines)
        result = CliRunner().invoke(tidegate, ["simulate", f"{apps}:{app}", "-", *flags], text)
        result.records = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run


def times(result, topic):
    return [line["t"] for line in result.records if line["topic"] == topic]


def test_a_run_lasts_its_lines_runs_or_else_run_for(simulate):
    named = start(0, runs="1m")
    named["value"]["id"] = "named"
    result = simulate("serial", [start(0, runs=7), named, start(0)], "--run-for", "2.5")
    assert times(result, "admissions") == [0, 7, 67]
    assert times(result, "outcomes") == [7, 67, 69.5]


def test_a_cancel_is_confirmed_at_once(simulate):
    deleted = {"t": 3, "topic": "events", "value": {"name": "deleted", "payload": {"doc": "a"}}}
    result = simulate("serial", [start(0, runs=100), deleted])
    assert times(result, "outcomes") == [3]
    assert result.records[-1]["value"]["status"] == "cancelled"


def test_execute_runs_the_bodies_in_virtual_time(simulate):
    result = simulate("serial", [start(0), start(1)], "--execute")
    assert times(result, "outcomes") == [3600, 7200]
    assert result.records[-1]["value"]["output"] == "a"


def test_a_recording_is_sorted_and_its_outputs_are_passed_over(simulate):
    first = simulate("debounced", [start(0), start(4), start(20)])
    again = simulate("debounced", [start(20), *first.records, start(4), start(0)])
    assert times(first, "admissions") == [9, 25]
    assert again.records == first.records


def test_the_summary_says_where_starts_waited(simulate):
    lines = [start(0), start(0), start(0), start(0, "b"), start(1, "b")]
    result = simulate("serial", lines, "--run-for", "10", "--until", "15", "--json")
    assert json.loads(result.stderr)["workflows"]["reindex"] == {
        "starts": 5,
        "fates": {"admitted": 4},
        "still_waiting": 1,
        "runs": 4,
        "outcomes": {"succeeded": 2},
        "still_running": 2,
        "peak_concurrency": 2,
        "wait_ms": {"p50": 0, "p90": 10_000, "p99": 10_000, "max": 10_000},
        "waited_ms_by_control": {"concurrency": 34_000},
        "waited_ms_by_key": [
            {"control": "concurrency", "key": "a", "waited_ms": 25_000},
            {"control": "concurrency", "key": "b", "waited_ms": 9000},
        ],
    }


def test_against_puts_two_declarations_side_by_side(simulate, apps):
    result = simulate("serial", [start(0), start(1), start(2)], "--against", f"{apps}:debounced")
    rows = [line.split() for line in result.stderr.splitlines()]
    assert ["admitted", "3", "1"] in rows
    assert ["superseded", "-", "2"] in rows
    assert len(times(result, "admissions")) == 3


def test_schedules_fire_between_from_and_until(simulate):
    result = simulate("nightly", [], "--from", "1970-01-02T00:00:00Z", "--until", str(3 * 86_400))
    assert times(result, "admissions") == [86_400 + 10_800, 2 * 86_400 + 10_800]


def test_a_bad_record_is_a_dead_letter_as_on_a_node(simulate):
    lines = [{"t": 0, "topic": "starts", "value": value} for value in (None, "not JSON", [1])]
    result = simulate("serial", [*lines, start(1)])
    assert times(result, "dead-letters") == [0, 0, 0]
    assert times(result, "outcomes") == [1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ([1], "not a JSON object"),
        ({"topic": "starts", "value": {}}, "'t' is missing"),
        (start("yesterday"), "t: 'yesterday' is not a time; write epoch seconds"),
        (start(1.7e12), "is not a time; write epoch seconds"),
        (start("2030-01-01 09:00"), "has no time zone"),
        (start(0, topic="begins"), "topic 'begins' is not one of"),
        (start(0, runs=-1), "runs: -1 is not a duration"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_played(simulate, line, cause):
    result = simulate("serial", [start(0), line])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "line 2" in result.stderr
    assert cause in result.stderr


def test_set_tries_another_limit_beside_the_declared_one(simulate):
    flags = ["--run-for", "10", "--set", "concurrency/reindex(doc)=3"]
    result = simulate("serial", [start(0)] * 3, *flags, "--json")
    summary = json.loads(result.stderr)
    assert times(result, "admissions") == [0, 10, 20]
    assert summary["workflows"]["reindex"]["peak_concurrency"] == 1
    assert summary["against"]["workflows"]["reindex"]["peak_concurrency"] == 3
    assert "with --set" in simulate("serial", [start(0)], *flags).stderr


@pytest.mark.parametrize(
    ("setting", "code", "said"),
    [
        ("reindex=3", 1, "the limits are: concurrency/reindex(doc)"),
        ("concurrency/reindex(doc)", 2, "is not NAME=N"),
        ("concurrency/reindex(doc)=-1", 2, "is not NAME=N"),
    ],
)
def test_a_bad_set_is_refused_before_anything_is_played(simulate, setting, code, said):
    result = simulate("serial", [start(0)], "--set", setting)
    assert (result.exit_code, result.records) == (code, []) and said in result.stderr


def test_set_reaches_a_steps_limit_with_execute(simulate):
    flags = ["--execute", "--json", "--set"]
    result = simulate("stepped", [start(0)] * 3, *flags, "throttle/pool:api=3")
    summary = json.loads(result.stderr)
    assert (summary["until"], summary["against"]["until"]) == (120, 0)
    assert "throttle/pool:api" in simulate("stepped", [start(0)], *flags, "api=3").stderr


def test_the_summary_has_the_waits_of_steps_by_limit(simulate):
    def waits(summary):
        (found,) = summary["workflows"]["reindex"]["step_wait_ms_by_limit"]
        return [found[it] for it in ("limit", "attempts", "still_waiting", "max", "total")]

    flags = ["--execute", "--until", "200", "--set", "throttle/pool:api=0"]
    summary = json.loads(simulate("stepped", [start(0)] * 3, "--json", *flags).stderr)
    assert waits(summary) == ["throttle/pool:api", 3, 0, 120_000, 180_000]
    assert waits(summary["against"]) == ["throttle/pool:api", 3, 3, 200_000, 600_000]
    table = simulate("stepped", [start(0)] * 3, *flags).stderr
    assert "steps' wait at throttle/pool:api" in table and "still waiting" in table


def test_a_steps_wait_ends_when_its_run_is_cancelled(simulate):
    only = start(0)
    only["value"]["id"] = "only"
    cancel = {"op": "cancel", "workflow": "reindex", "start_id": "only"}
    lines = [only, {"t": 10, "topic": "controls", "value": cancel}]
    flags = ["--execute", "--json", "--until", "200", "--set", "throttle/pool:api=0"]
    figures = json.loads(simulate("stepped", lines, *flags).stderr)["against"]["workflows"]
    (found,) = figures["reindex"]["step_wait_ms_by_limit"]
    assert (found["still_waiting"], found["total"]) == (0, 10_000)


def test_the_summary_has_costs_shares_and_drops(simulate):
    lines = [start(0, "flood")] * 5 + [start(1, "few")]
    figures = json.loads(simulate("quota", lines, "--json").stderr)["workflows"]["reindex"]
    assert figures["dropped_by"] == {"max_waiting": 2}
    assert figures["units_by_limit"] == {"throttle/pool:tokens": 28}
    shares = [(it["share"], it["runs"], it["max"]) for it in figures["wait_ms_by_share"]]
    assert shares == [("flood", 3, 180_000), ("few", 1, 119_000)]
    assert "few at throttle/pool:tokens" in simulate("quota", lines).stderr


def test_an_override_in_the_traffic_does_not_keep_a_schedule_going(simulate):
    change = {"op": "set_limit", "name": "concurrency/reindex()", "limit": 2}
    result = simulate("capped_nightly", [{"t": 0, "topic": "controls", "value": change}], "--json")
    assert json.loads(result.stderr)["until"] == 0
