"""A node's state directory, which holds its store and its identity, and is locked while in use.

The identity is kept so that a restarted node has the same id. It can then end its own open
transaction and get its partitions back at once, instead of waiting for both to time out.
"""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import msgspec

from tidegate.schemas.errors import ConfigError
from tidegate.topology.engine.governance import Identity


class StateDir:
    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self.store_path = self.path / "rocksdb"
        self._identity_path = self.path / "node.json"

    def __enter__(self) -> Self:
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / "node.lock").open("ab")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._lock.close()
            raise ConfigError(
                f"the state directory {self.path} is in use by another node or replay; "
                "give each its own --state-dir"
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def identity(self) -> Identity:
        """The saved identity, or a new one if none can be read."""
        with suppress(OSError, msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(self._identity_path.read_bytes(), type=Identity)
        identity = Identity(f"node-{secrets.token_hex(6)}")
        self.remember(identity)
        return identity

    def remember(self, identity: Identity) -> None:
        draft = self._identity_path.with_suffix(".draft")
        with self._writing():
            draft.write_bytes(msgspec.json.encode(identity))
            draft.replace(self._identity_path)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(
                f"the state directory {self.path} cannot be written ({error.strerror}); "
                "free some disk space, or choose another --state-dir"
            ) from None
