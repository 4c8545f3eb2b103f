"""Journals in a file, as JSON Lines.

Each line is one whole run, so files can be cut, filtered and joined by lines. Fields have their
names and values their text, so that whoever commits a file can see what it holds.
"""

import tempfile
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from tidegate.checking.journals import RunJournal
from tidegate.files.json_lines import read_json_lines
from tidegate.files.text import FilePath, UnreadableFile
from tidegate.schemas.errors import ConfigError, FormatError
from tidegate.schemas.stored import FORMAT, Loader, dump

_MARK = "tidegate_journal"  # its value is the stored format
_AGAIN = "make the file again with `tidegate check APP --save FILE`"
_validated: Loader[RunJournal] = Loader(RunJournal)


def save_journals(journals: Iterable[RunJournal], path: FilePath) -> None:
    """The file is replaced only when it is whole, and only its owner can read it."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ConfigError(f"cannot save journals in {path}: it is not a file; name one")
    try:
        with tempfile.TemporaryDirectory(prefix=".tidegate-", dir=target.parent) as folder:
            draft = Path(folder, "journals")
            draft.touch(0o600)
            with draft.open("wb") as file:
                for journal in journals:
                    file.write(msgspec.json.encode({_MARK: FORMAT, **_to_json(journal)}) + b"\n")
                if not file.tell():  # so that an empty file is always a mistake
                    file.write(msgspec.json.encode({_MARK: FORMAT}) + b"\n")
            draft.replace(target)
    except OSError as error:
        raise ConfigError(f"cannot save journals in {path}: {error.strerror}") from None


def read_journals(path: FilePath) -> Iterator[RunJournal]:
    number = None
    for number, line in read_json_lines(path):
        if not isinstance(line, dict) or _MARK not in line:
            raise UnreadableFile(path, number, f"this is not a run's journal; {_AGAIN}")
        if (version := line.pop(_MARK)) != FORMAT:
            problem = f"this journal has format {version!r:.20}, and this release reads {FORMAT}"
            raise UnreadableFile(path, number, f"{problem}; {_AGAIN}")
        if line:
            yield _journal_in(line, path, number)
    if number is None:
        raise UnreadableFile(path, None, f"it is empty; {_AGAIN}")


def _journal_in(line: dict[str, Any], path: FilePath, number: int) -> RunJournal:
    try:
        journal = _validated(dump(_from_json(RunJournal, line)))
        if (count := len(journal.entries)) != journal.task.entries:
            raise ValueError(f"it has {count:,} of its {journal.task.entries:,} entries")
    except (FormatError, OverflowError, TypeError, ValueError) as error:
        raise UnreadableFile(path, number, f"this journal is damaged ({error}); {_AGAIN}") from None
    return journal


@cache
def _fields(kind: type[msgspec.Struct]) -> tuple[FieldInfo, ...]:
    return msgspec.structs.fields(kind)


def _to_json(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        given = ((each, getattr(value, each.name)) for each in _fields(type(value)))
        return {each.name: _to_json(it) for each, it in given if it != each.default}
    if isinstance(value, list | tuple):
        return [_to_json(each) for each in value]
    if isinstance(value, bytes):
        with suppress(UnicodeError):  # most are JSON text
            return value.decode()
        return {"base64": b64encode(value).decode()}
    return value


def _from_json(kind: Any, value: Any) -> Any:
    """What does not fit `kind` is left as it is, for the validation that follows to name."""
    if isinstance(kind, UnionType):
        kind = get_args(kind)[0]  # the other is None
    if kind is bytes and isinstance(value, str):
        return value.encode()
    if kind is bytes and isinstance(value, dict):
        return b64decode(value.get("base64"), validate=True)  # type: ignore[arg-type]
    if get_origin(kind) in (list, tuple) and isinstance(value, list):
        return [_from_json(get_args(kind)[0], each) for each in value]
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct) and isinstance(value, dict):
        known = [each for each in _fields(kind) if each.name in value]
        return kind(**{each.name: _from_json(each.type, value[each.name]) for each in known})
    return value
