"""Tries whether an app loads, in a process of its own: `python -m tidegate.cli.probe APP FILE`.

It writes a `Probed` to FILE. Code that does not import, or never finishes to, harms only this.
"""

import os
import sys
from pathlib import Path

import msgspec

from tidegate.cli.loading import load_app
from tidegate.cli.origins import source_folders
from tidegate.schemas.errors import TidegateError


class Probed(msgspec.Struct):
    error: str | None = None
    name: str = ""
    has_sources: bool = False
    folders: list[str] = []


def examine(spec: str) -> Probed:
    try:
        app = load_app(spec)
        app.catalog.check()
        finding = Probed(None, app.name, bool(app.catalog.sources))
    except TidegateError as error:
        finding = Probed(str(error))
    finding.folders = [str(each) for each in source_folders()]
    return finding


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(msgspec.json.encode(examine(sys.argv[1])))
    os._exit(0)  # threads that the app has started must not keep it alive
