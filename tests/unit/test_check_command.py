"""`tidegate check` on saved journals. tests/broker/test_check.py has it read Kafka."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner

from tidegate import Simulation
from tidegate.cli import tidegate
from tidegate.cli.loading import load_app

APPS = """
import sys, time
from contextlib import asynccontextmanager
from tidegate import App

def declare(name="charge", before=bool, flows=("order", "refund"), encrypt=False, **options):
    app = App("shop", encryption_keys=["A" * 43], **options)

    async def body(ctx, card: str):
        before(card)
        await ctx.step(name, lambda: "caf\\xe9 \\u2028")
        await ctx.sleep("nap", "30d")

    for each in flows:
        app.workflow(each, encrypt=encrypt)(body)
    return app

@asynccontextmanager
async def no_database(app):
    raise OSError("no database")
    yield

def block(card):
    # Past the progress bar, which repeats a line whose printing is interrupted.
    print("blocked", file=sys.__stderr__, flush=True)
    time.sleep(100)

app, renamed, orders = declare(), declare("bill\\u202e"), declare(flows=["order"])
secret, quoting = declare(encrypt=True), declare(before=int, encrypt=True)
unconnected, blocking = declare(lifespan=no_database), declare(before=block)
"""


@pytest.fixture(scope="module")
def apps(tmp_path_factory):
    path = tmp_path_factory.mktemp("apps") / "checked_apps.py"
    path.write_text(APPS)
    return path


def save(apps, name, path):
    with Simulation(app := load_app(f"{apps}:{name}"), partitions=2) as sim:
        for workflow, tenant in (("order", "acme"), ("order", None), ("refund", "zenith")):
            sim.start(workflow, "card-4111", tenant=tenant)
        sim.advance("1m")
        assert sim.check(app, save=path) == []
    return path


@pytest.fixture(scope="module")
def saved(apps):
    return save(apps, "app", apps.with_name("journals.jsonl"))


@pytest.fixture
def check(apps, saved, monkeypatch):
    monkeypatch.setattr("tidegate.cli.check.on_stop", bool)

    def check(name, *flags, file=saved):
        arguments = ["check", f"{apps}:{name}", "--file", file, *flags]
        return CliRunner().invoke(tidegate, list(map(str, arguments)), catch_exceptions=False)

    return check


def test_code_that_replays_passes_and_nothing_but_the_verdict_is_printed(check):
    done = check("app")
    assert (done.exit_code, done.output) == (0, "Checked 3 runs: none would break.\n")


def test_it_names_each_workflow_run_and_call_and_exits_with_1(check, saved):
    done = check("renamed")
    assert done.exit_code == 1
    assert "order: 2 runs would diverge at 'charge', 'nap'\n" in done.stdout
    assert "refund: 1 run would diverge at 'charge', 'nap'\n" in done.stdout
    assert "\u202e" not in done.stdout
    for line in saved.read_bytes().splitlines():
        task = json.loads(line)["task"]
        tenant = f" of tenant {task['tenant']}" if "tenant" in task else ""
        assert f"\n  {task['run_id']}{tenant}\n" in done.stdout
    assert done.stdout.endswith("Checked 3 runs: 3 would break.\n")


def test_json_has_one_finding_on_each_line(check):
    done = check("orders", "--json")
    (finding,) = map(json.loads, done.stdout.splitlines())
    expected = {"workflow": "refund", "tenant": "zenith", "problem": "workflow", "calls": []}
    assert done.exit_code == 1 and expected.items() <= finding.items()


def test_filters_choose_what_is_checked_and_saved(check, tmp_path):
    assert check("orders", "--workflow", "order").output == "Checked 2 runs: none would break.\n"
    assert check("orders", "--tenant", "acme", "--save", tmp_path / "acme").exit_code == 0
    assert check("orders", file=tmp_path / "acme").output == "Checked 1 run: none would break.\n"
    neither = ["--tenant", "acme", "--workflow", "refund"]
    assert check("app", *neither, "--save", tmp_path / "none").exit_code == 0
    assert check("app", file=tmp_path / "none").output == "Checked 0 runs: none would break.\n"
    mistyped = check("renamed", "--workflow", "ordr")
    assert mistyped.exit_code == 1 and "try 'order'" in mistyped.stderr


def test_parked_runs_count_unless_they_are_skipped(check, saved, tmp_path):
    (file := tmp_path / "parked").write_bytes(saved.read_bytes().replace(b"waiting", b"parked"))
    assert check("renamed", file=file).stdout.count(", parked already\n") == 3
    assert check("renamed", "--skip-parked", file=file).exit_code == 0


def test_a_message_about_an_encrypted_run_is_printed_only_on_request(check, apps, tmp_path):
    file = save(apps, "secret", tmp_path / "secret")
    for flags in ([], ["--json"]):
        done = check("quoting", *flags, file=file)
        assert done.exit_code == 1 and "charge" in done.stdout and "card-4111" not in done.output
    assert "card-4111" in check("quoting", "--reveal", file=file).stdout


def test_a_lifespan_that_fails_is_an_error_unless_it_is_left_out(check):
    done = check("unconnected")
    assert done.exit_code == 1 and "OSError: no database" in done.stderr
    assert check("unconnected", "--no-lifespan").exit_code == 0


@pytest.mark.parametrize("code", ["import no_such_module", "def broken(:", "raise SystemExit(0)"])
def test_code_that_does_not_import_is_an_error(tmp_path, code):
    (path := tmp_path / "unimportable.py").write_text(code)
    done = CliRunner().invoke(tidegate, ["check", str(path)])
    assert done.exit_code == 1
    assert "cannot load" in done.stderr and "unimportable.py, line 1" in done.stderr


def values(text):
    return [json.loads(line) for line in text.split("\n") if line]


RESAVED = {
    "by Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": lambda text: text.encode("utf-16"),
    "by jq": lambda text: "\n".join(json.dumps(it, indent=2) for it in values(text)).encode(),
    "as an array": lambda text: json.dumps(values(text), sort_keys=True).encode(),
}


@pytest.mark.parametrize("how", RESAVED)
def test_a_file_that_another_tool_has_saved_gives_the_same(check, saved, tmp_path, how):
    (file := tmp_path / "resaved").write_bytes(RESAVED[how](saved.read_bytes().decode()))
    assert check("renamed", file=file).output == check("renamed").output
    assert check("app", file=file).output == check("app").output


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:-10], "line 3: "),
        (lambda data: b'{"t": 0}\n', "line 1: this is not a run's journal"),
        (lambda data: data.replace(b'journal":2', b'journal":9'), "has format 9"),
        (lambda data: data.replace(b'"entries":1', b'"entries":2'), "1 of its 2 entries"),
        (lambda data: data.replace(b'"run_id"', b'"run"'), "damaged (Missing required argument"),
        (lambda data: data.replace(b'"kind":"step"', b'"kind":7'), "line 1: this journal is dam"),
    ],
)
def test_a_spoilt_file_is_refused_and_leaves_the_saved_one(check, saved, tmp_path, spoil, error):
    (file := tmp_path / "spoilt").write_bytes(spoil(saved.read_bytes()))
    (kept := tmp_path / "kept").write_text("as it was")
    done = check("app", "--save", kept, file=file)
    assert done.exit_code == 1 and f"{file}" in done.stderr and error in done.stderr
    assert (kept.read_text(), sorted(tmp_path.iterdir())) == ("as it was", [kept, file])


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_stops_it_inside_a_body(apps, saved):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tidegate", "check", f"{apps}:blocking", "--file", saved]
    env, shown = {**os.environ, "TERM": "xterm"}, b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while not (b"blocked" in shown and b"Replaying" in shown):
                shown += terminal.read(4096)
            process.send_signal(signal.SIGINT)
            while more := terminal.read(4096):
                shown += more
        assert (process.wait(60), process.stdout.read()) == (130, b"")
    assert b"Replaying" in shown and shown.count(b"blocked") == 1


@pytest.mark.parametrize(("flag", "meant"), [("--tenant", "acme"), ("--workflow", "order")])
def test_a_mistyped_filter_is_an_error_and_leaves_the_saved_file(
    check, saved, tmp_path, flag, meant
):
    (good := tmp_path / "good").write_bytes(saved.read_bytes())
    for flags in ([], ["--save", good]):
        done = check("app", flag, meant[:-1], *flags)
        assert done.exit_code == 1 and f"try {meant!r}" in done.stderr
    assert good.read_bytes() == saved.read_bytes()
