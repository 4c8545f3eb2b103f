"""Installs and runs the peers and the bare pipeline."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

from benchmarks import kafka
from benchmarks.workloads import CHAIN_STEPS

SCRIPTS = Path(__file__).parent / "peers"
_FIGURES = ("per_s", "seconds", "p50_ms", "p99_ms")


@cache
def python(folder):
    """The peers' own interpreter, after installing them if `setup.sh` has changed."""
    recipe, stamp = (SCRIPTS / "setup.sh").read_text(), folder / "installed"
    if not stamp.exists() or stamp.read_text() != recipe:
        subprocess.run(["sh", SCRIPTS / "setup.sh", folder], check=True)
        stamp.write_text(recipe)
    return folder.absolute() / "venv" / "bin" / "python"


def _figures(command, **variables):
    printed = subprocess.check_output(command, text=True, cwd=SCRIPTS, env=os.environ | variables)
    figures = json.loads(printed.splitlines()[-1])
    return {name: figures[name] for name in _FIGURES if name in figures}


def peer(folder, name, workload):
    command = [python(folder), f"{name}_peer.py", "--fsync", "off"]
    if name == "littlehorse":
        command[0] = folder.absolute() / "littlehorse-venv" / "bin" / "python"
        command += ["--brokers", kafka.shared().address]
    if workload != "chain":
        return _figures([*command, workload])
    runs = _figures([*command, "steps", "-n", "1"], PEER_STEPS=str(CHAIN_STEPS))
    return {"per_s": CHAIN_STEPS / runs["seconds"]}


def bare_pipeline(folder):
    try:
        return _figures([python(folder), "bare_pipeline.py", "--brokers", kafka.shared().address])
    finally:
        kafka.clear()
