"""Notices saved Python files under some folders."""

import threading
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from watchfiles import Change, watch

from tidegate.cli.terminal import say

_NOT_SOURCES = {"__pycache__", "node_modules", "site-packages"}


class Saves:
    """Watches whole folders and not files, so that new files and saves by rename count too."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir.resolve()
        self._folders: list[Path] = []
        self._threads: list[threading.Thread] = []
        self._saved: SimpleQueue[Path] = SimpleQueue()
        self._stop = threading.Event()

    def cover(self, folders: set[Path]) -> None:
        """Returns once these are watched too."""
        for folder in sorted(folders):
            if not any(self._is_source(folder, root) for root in self._folders):
                self._folders.append(folder)
                begun = threading.Event()
                thread = threading.Thread(target=self._watch, args=(folder, begun), daemon=True)
                self._threads.append(thread)
                thread.start()
                begun.wait()

    def take(self) -> set[Path]:
        """The files that were saved, made or deleted since the last call."""
        found = set()
        with suppress(Empty):
            while True:
                found.add(self._saved.get_nowait())
        return found

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _watch(self, folder: Path, begun: threading.Event) -> None:
        def counts(_: Change, path: str) -> bool:
            return path.endswith(".py") and self._is_source(Path(path), folder)

        try:
            for changes in watch(
                folder,
                watch_filter=counts,
                debounce=300,  # Kafka's files, which may be among them, never stop changing
                rust_timeout=100,
                yield_on_timeout=True,
                stop_event=self._stop,
                ignore_permission_denied=True,
            ):
                begun.set()
                for _, path in changes:
                    self._saved.put(Path(path))
        except (OSError, RuntimeError) as error:
            say(
                f"Saves under {folder} will not reload: {error}. "
                "With WATCHFILES_FORCE_POLLING=1 they are found without the system's help.",
                err=True,
            )
        finally:
            begun.set()

    def _is_source(self, path: Path, root: Path) -> bool:
        """Hidden files include editors' own, such as Emacs's `.#app.py`."""
        if not path.is_relative_to(root):
            return False
        below = [each for each in (path, *path.parents) if root in each.parents]
        return not any(
            each.name.startswith(".")
            or each.name in _NOT_SOURCES
            or each == self._state_dir
            or (each / "pyvenv.cfg").exists()
            for each in below
        )
