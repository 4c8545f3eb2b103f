"""Maven artifacts, pinned by checksum and kept in the user's cache.

A file in `pins/` lists every artifact that one program needs, so nothing is resolved at run time.
`python -m tidegate.infra.repin` writes those files.
"""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from tidegate.schemas.errors import ConfigError, TidegateError

PINS = Path(__file__).with_name("pins")
DEFAULT_KAFKA_VERSION = "4.2.2"  # 4.3.0 to 4.4.0 can leave a transaction hanging (KAFKA-20734)
_PARALLEL_DOWNLOADS = 8
_ATTEMPTS = 3
_USER_INFO = re.compile(r"(?<=//)\S*@")

Notify = Callable[[str], object]


class DownloadFailed(TidegateError):
    """A pinned artifact could not be fetched, or is not the file that was pinned."""


@dataclass(frozen=True)
class Pin:
    sha256: str
    group: str
    name: str
    version: str
    packaging: str = "jar"
    classifier: str = ""

    @classmethod
    def parse(cls, line: str) -> "Pin":
        """Read `SHA256 group:name:version[:packaging[:classifier]]`."""
        sha256, coordinate = line.split()
        return cls(sha256, *coordinate.split(":"))

    @property
    def filename(self) -> str:
        stem = "-".join(filter(None, (self.name, self.version, self.classifier)))
        return f"{stem}.{self.packaging}"


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tidegate"


def chosen_kafka_version(default: str = DEFAULT_KAFKA_VERSION) -> str:
    return os.environ.get("TIDEGATE_KAFKA_VERSION") or default


def kafka_jars(version: str, notify: Notify | None = None) -> list[Path]:
    """Apache Kafka's class path."""
    pinned = {path.stem.removeprefix("kafka-"): path for path in PINS.glob("kafka-*.txt")}
    if version not in pinned:
        raise ConfigError(
            f"Kafka {version!r} has no pinned jars: "
            f"set TIDEGATE_KAFKA_VERSION to {' or '.join(sorted(pinned))}"
        )
    lines = pinned[version].read_text(encoding="utf-8").splitlines()
    pins = [Pin.parse(line) for line in lines if not line.startswith("#")]
    return fetch(f"kafka-{version}", pins, notify)


def fetch(name: str, pins: Sequence[Pin], notify: Notify | None = None) -> list[Path]:
    """The cached files of `pins`. Those that are missing or damaged are downloaded first."""
    folder = cache_dir() / name
    try:
        if _missing(folder, pins):
            with _scratch(folder) as scratch:
                # Another process may have done the work while this one waited for the lock.
                missing = _missing(folder, pins)
                if missing and notify:
                    notify(f"Downloading {name} to {folder}; this happens once.")
                _install_all(missing, folder, scratch)
    except OSError as error:
        raise DownloadFailed(
            f"cannot keep {name} in {folder}: {error.strerror or error}. "
            "Set XDG_CACHE_HOME to a writable folder with free space."
        ) from error
    return [folder / pin.filename for pin in pins]


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(pin: Pin, scratch: Path) -> Path:
    """Download into `scratch`, unverified."""
    from jgo.maven import MavenContext  # slow to import, and a warm start never needs it

    mirror = os.environ.get("TIDEGATE_MAVEN_REPOSITORY")
    remotes = {"mirror": _escaped(mirror.rstrip("/"))} if mirror else None
    maven = MavenContext(repo_cache=scratch, remote_repos=remotes, timeout=30)
    component = maven.project(pin.group, pin.name).at_version(pin.version)
    return component.artifact(pin.classifier, pin.packaging).resolve()


def _escaped(url: str) -> str:
    """With its password percent-encoded, so that an error's text shows where that ends."""
    return re.sub(r"(?<=//).*(?=@)", lambda it: quote(unquote(it[0]), safe=":"), url, count=1)


def _missing(folder: Path, pins: Sequence[Pin]) -> list[Pin]:
    paths = ((pin, folder / pin.filename) for pin in pins)
    return [pin for pin, path in paths if not path.is_file() or sha256_of(path) != pin.sha256]


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """An empty folder for partial files, which one process holds at a time."""
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / "partial"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _install_all(pins: Sequence[Pin], folder: Path, scratch: Path) -> None:
    with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
        # When one fails, `map` cancels those that have not begun.
        list(pool.map(lambda pin: _install(pin, folder, scratch), pins))


def _install(pin: Pin, folder: Path, scratch: Path) -> None:
    for attempt in range(_ATTEMPTS):
        try:
            partial = download(pin, scratch / str(attempt))
        except (OSError, RuntimeError) as error:
            cause = _USER_INFO.sub("", str(error))
            continue
        if (found := sha256_of(partial)) == pin.sha256:
            partial.replace(folder / pin.filename)
            return
        cause = f"its SHA-256 is {found}, not the pinned {pin.sha256}"
    raise DownloadFailed(
        f"cannot download {pin.filename}: {cause}. Check the network or proxy and try again, "
        "or set TIDEGATE_MAVEN_REPOSITORY to the URL of a Maven mirror."
    )
