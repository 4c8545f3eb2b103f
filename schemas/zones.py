"""Time zones from the `tzdata` package, so that every machine of an app has the same rules.

`ZoneInfo(name)` prefers the machine's own files, whose age differs from host to host. The search
path that decides this is the whole process's, and so is left as the app's own code expects it.
"""

from bisect import bisect_left
from collections.abc import Callable
from datetime import datetime
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo


class _Packaged(ZoneInfo):
    def __reduce__(self) -> tuple[Callable[[str], ZoneInfo], tuple[str]]:
        """A zone that was read from a file could otherwise be neither copied nor pickled."""
        return zone, (self.key,)


@cache
def zone_names() -> frozenset[str]:
    return frozenset((files("tzdata") / "zones").read_text(encoding="utf-8").split())


@cache
def zone(name: str) -> ZoneInfo:
    """Raises `LookupError` for a name that is not in the package."""
    if name not in zone_names():
        raise LookupError(f"no time zone is named {name!r}")
    with files("tzdata").joinpath("zoneinfo", *name.split("/")).open("rb") as file:
        return _Packaged.from_file(file, key=name)


def occurrences(local: datetime, where: ZoneInfo) -> list[int]:
    """When a zone's clocks show that time, in epoch seconds: once, twice or, if skipped, never."""
    first, second = _readings(local, where)
    return [] if first > second else sorted({first, second})


def end_of_gap(local: datetime, where: ZoneInfo) -> int:
    """When the clocks jump over a time that they skip, in epoch seconds."""
    after, before = _readings(local, where)
    return before + bisect_left(
        range(before, after),
        True,
        key=lambda second: datetime.fromtimestamp(second, where).replace(tzinfo=None) > local,
    )


def _readings(local: datetime, where: ZoneInfo) -> tuple[int, int]:
    """The time by the offsets before and after any clock change that it falls in."""
    return (
        int(local.replace(tzinfo=where, fold=0).timestamp()),
        int(local.replace(tzinfo=where, fold=1).timestamp()),
    )
