"""Follows docs/tutorial.md in an empty folder: saves its files, and runs its commands.

A `python` block's first line names its file, and where in it the block goes. A `console` block has
commands after `$ `, each with what it prints. The `sh` block, which installs, is not run.
"""

import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support.launching import leaves_nothing
from tests.support.processes import ROOT, Process
from tests.support.waiting import wait_until
from tidegate.infra.ports import free_port

_BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# Run ids, durations and addresses.
_VARYING = re.compile(r"\b[0-9a-f]{20,}\b|\b(?:[\d.]+(?:ms|[smhd]))+\b|127\.0\.0\.1:\d+")


def shows(shown, printed):
    """Whether `printed` is what the page shows, in which a line of `...` stands for any lines."""

    def lines(text):
        return [" ".join(line.split()) + "\n" for line in _VARYING.sub("_", text).splitlines()]

    pattern = "".join(r"(?:.*\n)*" if it == "...\n" else re.escape(it) for it in lines(shown))
    return re.fullmatch(pattern, "".join(lines(printed))) is not None


class Reader:
    """Does what the page says, with `dev` in one terminal and all else in another."""

    def __init__(self, folder, brokers):
        self.folder, self.dev, self.commands = folder, None, []
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTEST_ADDOPTS": "",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "TIDEGATE_BROKERS": brokers,
            "TIDEGATE_PARTITIONS": "2",
            "TIDEGATE_PORT": str(free_port()),
        }

    def save(self, block):
        heading, code = block.split("\n", 1)
        name, _, place = heading.removeprefix("# ").partition(", ")
        path = self.folder / name
        if place == "at the end":
            code = f"{path.read_text()}\n\n{code}"
        elif place == "in place of the workflow":
            code = path.read_text().partition("@app.workflow")[0] + code
        else:
            assert not place and not path.exists(), heading
        path.write_text(code)

    def enter(self, command, shown):
        self.commands.append(command)
        if command.startswith("tidegate dev "):
            self._start_dev(command, shown)
        elif command.startswith("tidegate why "):
            # A person types slowly enough for the run to have got this far.
            wait_until(lambda: shows(shown, self._run(command)), 30, lambda: self._run(command))
        else:
            printed = self._run(command)
            assert shows(shown, printed), f"$ {command}\n{printed}"

    def _start_dev(self, command, shown):
        if self.dev:
            assert leaves_nothing(self.dev, signal.SIGINT) == 0
        log = self.folder.parent / "dev.log"
        arguments = [*command.split()[1:], "--no-reload"]  # saving send.py would cost seconds
        dev = self.dev = Process(arguments, log, self.env, cwd=self.folder)
        wait_until(lambda: shows(shown, dev.output) or not dev.running, 120, lambda: dev.output)
        assert dev.running, dev.output

    def _run(self, command):
        done = subprocess.run(
            command,
            shell=True,
            cwd=self.folder,
            env=os.environ | self.env,
            capture_output=True,
            text=True,
            timeout=90,
        )
        return done.stdout + (f"exit {done.returncode}: {done.stderr}" if done.returncode else "")


@pytest.fixture
def reader(brokers, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    reader = Reader(folder, brokers)
    yield reader
    if reader.dev:
        reader.dev.kill()


def test_the_tutorial_does_what_it_shows(reader):
    page = (ROOT / "docs/tutorial.md").read_text()
    own_name = f"t{uuid.uuid4().hex[:8]}"  # the broker is shared
    for kind, block in _BLOCK.findall(re.sub(r"\bshop\b", own_name, page)):
        if kind == "python":
            reader.save(block)
        else:
            for command, shown in _COMMAND.findall(block):
                reader.enter(command, shown)
    assert len(reader.commands) == page.count("\n$ ") > 0


def test_only_ids_times_and_left_out_lines_may_differ():
    shown = "Run 779f6fe21a2c1a7c561d ended 1.8s ago.\n...\npaid  900\n"
    assert shows(shown, "Run 05c4ba3e1a2aba7751625 ended 1m2s ago.\na\nb\npaid 900\n")
    assert not shows(shown, "Run 05c4ba3e1a2aba7751625 ended 2s ago.\npaid 901\n")
    assert not shows(shown, "Run 05c4ba3e1a2aba7751625 ended 2s ago.\npaid 900\nexit 1: \n")
