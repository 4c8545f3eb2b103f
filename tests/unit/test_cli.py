"""The command line, as far as it needs no broker."""

import json
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from tidegate.cli import tidegate
from tidegate.cli.index import COMMANDS
from tidegate.cli.terminal import json_text, printable

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "examples/reindex.py")
DECLARES = "from tidegate import App, Concurrency\n"


def run(*words, env=None):
    return CliRunner().invoke(tidegate, list(map(str, words)), env=env, catch_exceptions=False)


def commands():
    for name in COMMANDS:
        command = tidegate.get_command(click.Context(tidegate), name)
        yield from getattr(command, "commands", {name: command}).values()


def test_help_imports_no_command_and_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tidegate", "--help"],
        capture_output=True,
        text=True,
    )
    assert all(name in done.stdout for name in COMMANDS)
    assert not re.search(r"pydantic|confluent_kafka|rocksdict|faust|cli\.options", done.stderr)


def test_each_flag_has_a_variable_and_is_documented():
    manual = (ROOT / "docs/cli.md").read_text()
    options = [it for each in commands() for it in each.params if isinstance(it, click.Option)]
    assert all(option.envvar.startswith("TIDEGATE_") for option in options)
    assert {flag for it in options for flag in it.opts if flag not in manual} == set()
    assert [name for name in COMMANDS if f"`{name} " not in manual] == []


def test_variables_stand_in_for_flags():
    env = {"TIDEGATE_PARTITIONS": "5", "TIDEGATE_RETENTION": "starts=1h,ledger=forever"}
    printed = json.loads(run("topics", EXAMPLE, env={**env, "TIDEGATE_JSON": "1"}).stdout)
    topics = {each["name"]: each for each in printed["topics"]}
    assert topics["docs.starts"]["partitions"] == 5
    assert topics["docs.starts"]["config"]["retention.ms"] == "3600000"
    assert topics["docs.ledger"]["config"]["retention.ms"] == "-1"


@pytest.mark.parametrize(
    ("name", "source", "attribute", "said"),
    [
        ("json", DECLARES + "main = App('named')", "", "named.starts"),
        ("two_apps", DECLARES + "a, b = App('a'), App('b')", ":b", "b.starts"),
        ("which_app", DECLARES + "a, b = App('a'), App('b')", "", "several apps"),
        ("not_an_app", DECLARES + "a = App('a'); b = 1", ":b", "not an App; its apps are: a"),
        ("no_app", "", "", "declares no app"),
        ("bad_syntax", "\ndef", "", "line 2): SyntaxError"),
        ("bad_import", "import absent_library", "", "line 1): ModuleNotFoundError"),
        (
            "bad_limit",
            DECLARES + "App('a').external('x', concurrency=Concurrency(limit=0))",
            "",
            "line 2): workflow 'x'",
        ),
    ],
)
def test_an_app_is_found_or_its_fault_named(tmp_path, monkeypatch, name, source, attribute, said):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / f"{name}.py").write_text(source)
    assert said in run("topics", f"{tmp_path}/{name}.py{attribute}").output


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["topics", "absent.module:app"], 1, "there is no module 'absent.module'"),
        (["topics", "absent.py"], 1, "there is no Python file absent.py"),
        (["topics", EXAMPLE, "--retention", "starts"], 2, "TOPIC=DURATION"),
        (["topics", EXAMPLE, "--retention", "changelog=1d"], 1, "compacted and kept"),
        (["topics", EXAMPLE, "--topic-config", "=1"], 2, "[TOPIC:]NAME=VALUE"),
        (["topics", EXAMPLE, "--topic-config", "start:segment.ms=1"], 1, "not a topic"),
        (["topics", EXAMPLE, "--topic-config", "cleanup.policy=delete"], 1, "needs compact"),
        (["topics", EXAMPLE, "--topic-config", "max.message.bytes=1024"], 1, "needs 8388608"),
        (["topics", EXAMPLE, "--kafka-config", "absent"], 1, "absent: cannot be read"),
        (["start", EXAMPLE, "reindx", "{}"], 1, "did you mean 'reindex'"),
        (["start", EXAMPLE, "reindex", "{doc: 1}"], 1, "the payload is not JSON"),
        (["emit", EXAMPLE, "doc.deleted", "{}"], 1, "doc: Field required"),
        (["tail", EXAMPLE, "changelog"], 2, "not a public topic"),
        (["why", EXAMPLE, "reindex"], 2, "is a workflow"),
        (["restart", EXAMPLE, "--status", "running"], 2, "takes --status failed"),
        (["backfill", EXAMPLE, "reindex", "--from", "now", "--to", "now"], 1, "no schedule"),
        (["repartition", EXAMPLE], 2, "--partitions N"),
        (["stats"], 2, "Try 'status'"),
    ],
)
def test_a_mistake_is_named_before_anything_connects(words, code, said):
    done = run(*words)
    assert (done.exit_code, said in done.stderr) == (code, True), done.output


def test_control_characters_are_spelled_out_and_json_keeps_its_meaning():
    text = "".join(map(chr, range(0xA0))) + "\u202e\u2028é日本"
    assert printable(text).isprintable() and printable(text).endswith("é日本")
    assert json_text(text).isprintable() and json.loads(json_text(text)) == text


TYPED = """
from typing import assert_type
from pydantic import BaseModel
from tidegate import App, AsyncClient, Client, Context, Outcome, Reply

app = App("typed")
class Edit(BaseModel):
    doc: str
edited = app.event("edited", Edit)
@app.workflow
async def count(ctx: Context, edit: Edit) -> int:
    return 1
@app.workflow
async def bare(ctx: Context) -> str:
    return ""

async def use(client: Client, other: AsyncClient) -> None:
    assert_type(client.start(count, Edit(doc="a"), delay=1).result(), int)
    assert_type(client.start(bare).result(), str)
    assert_type(client.start_many(count, [Edit(doc="a")])[0].result(), int)
    assert_type(client.handle(count, "a").result(), int)
    assert_type(next(client.outcomes()), Outcome)
    assert_type(await (await other.start(count, Edit(doc="a"))).result(), int)
    assert_type(await other.cancel("run"), Reply)
    client.start("count", {"doc": "a"})
    client.start(count, "a")  # wrong
    client.start(count)  # wrong
    client.start_many(count, ["a"])  # wrong
    client.emit(edited, 1)  # wrong
    await other.start(count, 1)  # wrong
"""


def test_mypy_knows_payloads_and_results(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    done = subprocess.run(
        [*command, tmp_path / "typed.py"], cwd=ROOT, capture_output=True, text=True
    )
    wrong = {number for number, line in enumerate(TYPED.split("\n"), 1) if "# wrong" in line}
    assert set(map(int, re.findall(r"typed\.py:(\d+): error", done.stdout))) == wrong, done
