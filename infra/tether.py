"""A child process that cannot outlive this one.

A shell leads the child's process group and reads a pipe that only this process can write. When
this process ends, however it ends, the kernel closes the pipe and the shell kills the group.
Linux's PR_SET_PDEATHSIG would not do: macOS lacks it, and it fires when the starting thread ends.

In a group of its own the child also misses the terminal's Ctrl-C, so a broker is still there
while its clients shut down.
"""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakSet

# The kernel sends SIGHUP to an orphaned group that has a stopped member.
_WATCH = "trap '' HUP INT TERM; read _; kill -s KILL 0"


class Tethered:
    """Runs `command`, and appends what it prints to `log`."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, pass_fds: Sequence[int] = ()
    ) -> None:
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        _tethers.add(self)
        self._asked = False
        try:
            with log.open("ab") as output:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=pass_fds,
                    process_group=self._watcher.pid,
                )
        except BaseException:
            self._let_go()
            self._watcher.wait()
            raise

    def ask_to_stop(self) -> None:
        """Only once, since a worker takes a second SIGTERM as the end of its steps' time."""
        if not self._asked:
            self._asked = True
            self.process.terminate()

    def stop(self, patience_s: float) -> None:
        """Ask the child to end, and kill it if it has not after `patience_s`."""
        try:
            self.ask_to_stop()
            self.process.wait(patience_s)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self._let_go()
        self.process.wait()
        self._watcher.wait()

    def _let_go(self) -> None:
        assert self._watcher.stdin is not None
        self._watcher.stdin.close()


_tethers: WeakSet[Tethered] = WeakSet()


def _let_go_after_fork() -> None:
    # A forked copy of this process would hold the pipes open after the original has ended.
    for tether in _tethers:
        tether._let_go()


os.register_at_fork(after_in_child=_let_go_after_fork)
