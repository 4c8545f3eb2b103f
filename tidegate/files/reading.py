"""Readers for JSON Lines and properties files, as people and their editors save them."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, dropwhile
from typing import Any

import msgspec

from tidegate.files import java_properties
from tidegate.schemas.errors import ConfigError

FilePath = str | os.PathLike[str]
Lines = Iterator[tuple[int, str]]
Values = Iterator[tuple[int, Any]]

# Joined files have byte-order marks inside, and some Windows tools end a file with Ctrl-Z.
_BLANK = " \t\n\ufeff\x1a\xa0\u200b"
_GAP = re.compile(f"[{_BLANK}]*")
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_NOT_UNICODE = re.compile("[\ud800-\udfff]")
_NOT_TEXT = "this is not UTF-8 text: save the file as UTF-8, uncompressed"

_SETTING = re.compile(
    r"""(?P<name> [A-Za-z][\w-]*(?:\.[\w-]+)+ | [a-z_]+(?=\s*[=:]) )
        (?: \s*[=:]\s* | \s+ ) (?P<value>.*)""",
    re.VERBOSE,
)
_SECTION = re.compile(r"\[[\w .-]+\]")
_SECRET = re.compile(r"password|secret|passphrase|jaas|pem$|\.key$|\.config$|user\.info")


class UnreadableFile(ConfigError):
    """A file that cannot be read. The message gives the file, the line and the cause."""

    def __init__(self, path: FilePath, line: int | None, cause: str) -> None:
        super().__init__(f"{place(path, line)}: {cause}")


def place(path: FilePath, line: int | None = None) -> str:
    """How a message names a line of a file."""
    name = "standard input" if path == "-" else os.fspath(path)
    return name if line is None else f"{name}, line {line}"


def read_json_lines(path: FilePath) -> Values:
    """Each value of a file, or of standard input for "-", with the line that it begins on.

    A value may span lines. A file that is one JSON array gives its elements, and is the only kind
    that is held in memory whole.
    """
    lines = dropwhile(lambda numbered: not numbered[1].strip(_BLANK), _lines(path))
    first = next(lines, None)
    if first is None:
        return
    lines_again = chain([first], lines)
    if first[1].lstrip(_BLANK).startswith("["):
        yield from _Scanner(path, first[0], "".join(line for _, line in lines_again)).document()
        return
    decode = msgspec.json.Decoder().decode
    for number, line in lines_again:
        try:
            value = decode(line)
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
        else:
            yield number, value
            continue
        yield from _Scanner(path, number, _until_closed(line, lines_again)).values()


def read_properties(path: FilePath) -> dict[str, str]:
    """The librdkafka settings of a properties file; a Java client's file is translated.

    As in kcat, the last of a repeated name counts, and a secret is taken as it stands: its `#`
    and backslashes belong to it. Errors never quote a value.
    """
    settings: dict[str, str] = {}
    line_of: dict[str, int] = {}
    for position, (number, line) in enumerate(_logical_lines(path)):
        if _SECTION.fullmatch(line):
            if position == 0:
                continue
            raise UnreadableFile(
                path, number, "these settings govern every client: remove this [section]"
            )
        if (setting := _SETTING.fullmatch(line)) is None:
            raise UnreadableFile(path, number, "expected name=value, or a comment after #")
        name, value = setting["name"].lower(), setting["value"]
        if not _SECRET.search(name):
            value = _bare(value)
        elif re.fullmatch(r"""(["'])\1.*\1\1""", value):
            value = value[1:-1]
        elif re.fullmatch(r"""(["']).*\1""", value):
            cause = f"{name} is in quotes: remove them, or double them if they are part of it"
            raise UnreadableFile(path, number, cause)
        settings[name] = value
        line_of[name] = number
    try:
        return java_properties.translated(settings)
    except java_properties.Untranslatable as error:
        raise UnreadableFile(path, line_of[error.name], str(error)) from None


def _lines(path: FilePath) -> Lines:
    """Numbered lines, each ending in "\\n" whatever the file used."""
    number = 0
    try:
        with ExitStack() as stack:
            source = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            # Wrappers close what they wrap unless detached, and standard input is not ours.
            raw = source if isinstance(source, io.BufferedReader) else _buffered(source, stack)
            encoding = _encoding(raw.peek(4)[:4])
            errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
            text = io.TextIOWrapper(raw, encoding, errors)
            stack.callback(text.detach)
            for number, line in enumerate(text, 1):
                if "\0" in line or not (line.isascii() or _NOT_UNICODE.search(line) is None):
                    raise UnreadableFile(path, number, _NOT_TEXT)
                yield number, line
    except UnicodeDecodeError:
        raise UnreadableFile(path, number + 1, _NOT_TEXT) from None
    except OSError as error:
        raise UnreadableFile(path, None, f"cannot be read: {error.strerror}") from None


def _buffered(source: Any, stack: ExitStack) -> "io.BufferedReader[Any]":
    buffered = io.BufferedReader(source)
    stack.callback(buffered.detach)
    return buffered


def _encoding(head: bytes) -> str:
    """By the byte-order mark, or else by the zero bytes of a first character that is ASCII."""
    if head.startswith(codecs.BOM_UTF32_LE) or head[1:] == b"\0\0\0":
        return "utf-32-le"
    if head.startswith(b"\0\0"):
        return "utf-32-be"
    if head.startswith(codecs.BOM_UTF16_LE) or head[1:2] == b"\0":
        return "utf-16-le"
    if head.startswith((codecs.BOM_UTF16_BE, b"\0")):
        return "utf-16-be"
    return "utf-8"


def _until_closed(first: str, lines: Lines) -> str:
    """`first`, and as many more lines as close its brackets."""
    taken, depth = [first], _opened(first)
    may_open = first.rstrip().endswith((",", ":", "["))
    while depth > 0 and (numbered := next(lines, None)):
        line = numbered[1]
        if line.lstrip().startswith("{") and not may_open:
            break  # The value was cut short and this is the next one; the scanner will say so.
        taken.append(line)
        depth += _opened(line)
        if line.strip():
            may_open = line.rstrip().endswith((",", ":", "["))
    return "".join(taken)


def _opened(line: str) -> int:
    bare = _JSON_STRING.sub("", line)
    return bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")


class _Scanner:
    """Finds the values in text that is not one value to a line."""

    def __init__(self, path: FilePath, first_line: int, text: str) -> None:
        self._path, self._first_line, self._text = path, first_line, text.rstrip(_BLANK)
        self._end_of = json.JSONDecoder().raw_decode
        self._at, self._line = 0, first_line

    def document(self) -> Values:
        """The elements, if the text is one array; else its values."""
        self._take("[")
        elements = []
        while not self._take("]"):
            elements.append(self._value())
            if not self._take(",") and not self._text.startswith("]", self._at):
                raise self._error(self._at, "Expecting ',' or ']'")
        if not self._has_more():
            return iter(elements)
        self._at, self._line = 0, self._first_line
        return self.values()

    def values(self) -> Values:
        self._move_to(self._at)
        while self._has_more():
            number, value = self._value()
            # Otherwise `1,5` or `2026-01-01` would quietly read as several values.
            if not isinstance(value, dict | list) and number == self._line and self._has_more():
                raise self._error(self._at, "Extra data")
            self._take(",")
            yield number, value

    def _has_more(self) -> bool:
        return self._at < len(self._text)

    def _value(self) -> tuple[int, Any]:
        try:
            # The standard library finds the end, and msgspec decodes as it does a single line.
            end = self._end_of(self._text, self._at)[1]
            found = self._line, msgspec.json.decode(self._text[self._at : end])
        except json.JSONDecodeError as error:
            raise self._error(error.pos, error.msg) from None
        except RecursionError:
            raise UnreadableFile(self._path, self._line, "the value is nested too deeply") from None
        except (ValueError, msgspec.DecodeError) as error:
            cause = f"not JSON, which has no NaN, Infinity or half characters ({error})"
            raise UnreadableFile(self._path, self._line, cause) from None
        self._move_to(end)
        return found

    def _take(self, mark: str) -> bool:
        self._move_to(self._at)
        if found := self._text.startswith(mark, self._at):
            self._move_to(self._at + 1)
        return found

    def _move_to(self, position: int) -> None:
        """Go to the first character from `position` on that is not blank."""
        gap = _GAP.match(self._text, position)
        assert gap is not None
        self._line += self._text.count("\n", self._at, gap.end())
        self._at = gap.end()

    def _error(self, position: int, problem: str) -> UnreadableFile:
        if position >= len(self._text):
            cause = "the JSON here is cut short: a closing bracket is missing"
            return UnreadableFile(self._path, self._line, cause)
        line = self._line + self._text.count("\n", self._at, position)
        column = position - self._text.rfind("\n", 0, position)
        problem = problem.removesuffix(" at").removesuffix(" starting")
        cause = f"not JSON at column {column}: {problem[0].lower()}{problem[1:]}"
        if self._text.startswith(("#", "//", "/*"), position):
            cause += ". JSON has no comments: remove this one"
        elif self._text.startswith("```", position):
            cause += ". Remove the Markdown fence"
        elif self._text[position] in "]}" and self._text[:position].rstrip().endswith(","):
            cause += ". Remove the comma before the closing bracket"
        elif self._text[position] in "'\u2018\u2019\u201c\u201d":
            cause += '. JSON takes only straight double quotes (")'
        return UnreadableFile(self._path, line, cause)


def _logical_lines(path: FilePath) -> Lines:
    """Lines without comments and margins, joined where one ends in a backslash."""
    lines = _lines(path)
    for number, raw in lines:
        line = raw.strip(_BLANK)
        if not line or line.startswith(("#", "!", ";")):
            continue
        while (len(line) - len(line.rstrip("\\"))) % 2:
            following = next(lines, (0, ""))[1]
            if re.match(r"[a-z]+(\.[a-z]+)+\s*=", following):
                raise UnreadableFile(
                    path,
                    number,
                    "the backslash at the end would swallow the next setting: "
                    "remove it, or indent the next line if it does continue this one",
                )
            line = line[:-1] + following.strip(_BLANK)
        yield number, line.rstrip(_BLANK)


def _bare(value: str) -> str:
    """Without the trailing comment or the quotes that people add from habit."""
    if quoted := re.fullmatch(r"""(["'])(.*?)\1(\s+#.*)?""", value):
        return quoted[2]
    return re.sub(r"\s+#(\s.*)?$", "", value)
