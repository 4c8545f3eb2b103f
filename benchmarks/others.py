"""Installs and runs the peers and the bare pipeline."""

import json
import subprocess
from functools import cache
from pathlib import Path

from benchmarks import kafka

SCRIPTS = Path(__file__).parent / "peers"


@cache
def python(folder):
    """The peers' own interpreter, after installing them if `setup.sh` has changed."""
    recipe, stamp = (SCRIPTS / "setup.sh").read_text(), folder / "installed"
    if not stamp.exists() or stamp.read_text() != recipe:
        subprocess.run(["sh", SCRIPTS / "setup.sh", folder], check=True)
        stamp.write_text(recipe)
    return folder.absolute() / "venv" / "bin" / "python"


def _figures(command):
    printed = subprocess.check_output(command, text=True, cwd=SCRIPTS)
    figures = json.loads(printed.splitlines()[-1])
    return {name: figures[name] for name in ("per_s", "p50_ms", "p99_ms") if name in figures}


def peer(folder, name, workload):
    return _figures([python(folder), f"{name}_peer.py", workload, "--fsync", "off"])


def bare_pipeline(folder):
    try:
        return _figures([python(folder), "bare_pipeline.py", "--brokers", kafka.shared().address])
    finally:
        kafka.clear()
