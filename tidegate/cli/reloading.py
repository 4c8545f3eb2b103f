"""Replaces the processes of `dev` when a file is saved, if the new code loads.

A save starts a probe, and a later save starts it again. Only a probe that succeeds has the
processes replaced. Saves during that are kept, and begin the next round.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Self

import click
import msgspec

from tidegate.cli.origins import source_folders
from tidegate.cli.probe import Probed
from tidegate.cli.saves import Saves
from tidegate.cli.stack import PartEnded, Stack
from tidegate.cli.terminal import counted, printable
from tidegate.infra.tether import Tethered


class Reloader:
    def __init__(self, stack: Stack, app_name: str, spec: str, state_dir: Path) -> None:
        self._stack, self._app_name, self._spec = stack, app_name, spec
        self._log, self._finding = (state_dir / "logs" / it for it in ("probe.log", "probe.json"))
        self._saves = Saves(state_dir)
        self._saved: set[Path] = set()  # since the code that runs was loaded
        self._probe: Tethered | None = None
        self._has_reloaded = self._starting = False

    def __enter__(self) -> Self:
        self._saves.cover(source_folders())
        return self

    def __exit__(self, *_: object) -> None:
        self._end_probe()
        self._saves.close()

    def watch(self, show: Callable[[str, str], object]) -> None:
        """As `Stack.watch`. Once code has been reloaded, a process that ends is only reported."""
        try:
            self._stack.watch(show)
        except PartEnded as error:
            if not self._has_reloaded:
                raise
            self._starting = False
            _tell(f"{error}\nThe next save starts it again.", "red")
        if saved := self._saves.take():
            self._begin_probe(saved)
        elif self._probe is not None and self._probe.process.poll() is not None:
            self._reload(self._found(self._probe), show)
        elif self._starting and self._stack.is_ready():
            self._starting = False
            _tell(f"{self._app_name} is reloaded.", "green")

    def _begin_probe(self, saved: set[Path]) -> None:
        self._end_probe()
        what = min(saved).name if len(saved) == 1 else counted(len(saved), "file")
        _tell(f"{what} changed ...", "yellow")
        self._saved |= saved
        self._drop_bytecode()
        self._finding.unlink(missing_ok=True)
        self._log.unlink(missing_ok=True)
        command = [sys.executable, "-m", "tidegate.cli.probe", self._spec, str(self._finding)]
        self._probe = Tethered(command, self._log)

    def _end_probe(self) -> None:
        if self._probe is not None:
            self._probe.kill()
            self._probe = None

    def _found(self, probe: Tethered) -> Probed:
        self._end_probe()
        try:
            return msgspec.json.decode(self._finding.read_bytes(), type=Probed)
        except (OSError, msgspec.DecodeError):
            said = self._log.read_text(errors="replace")[-2000:]
            status = probe.process.returncode
            return Probed(f"loading {self._spec} ended Python with status {status}\n{said}".strip())

    def _reload(self, found: Probed, show: Callable[[str, str], object]) -> None:
        self._saves.cover(set(map(Path, found.folders)))
        if found.error is None and found.name != self._app_name:
            found.error = f"the app is now {found.name!r}, with other topics; start `dev` again"
        if found.error is not None:
            _tell(f"Error: {found.error}\nNot reloaded: the old code goes on.", "red")
            return
        self._stack.stop_parts(show)
        self._drop_bytecode()  # a process that was still starting may have written it again
        self._saved.clear()
        self._stack.start_parts(sources=found.has_sources)
        self._has_reloaded = self._starting = True

    def _drop_bytecode(self) -> None:
        """Python takes bytecode as fresh if its source has the same size and second as before."""
        for path in self._saved:
            with suppress(OSError):
                Path(cache_from_source(path)).unlink()


def _tell(text: str, colour: str) -> None:
    click.secho(printable(text, lines=True), fg=colour, err=True)
