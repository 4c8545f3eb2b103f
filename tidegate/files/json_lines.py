"""Reads JSON Lines, and the other ways in which tools lay out a series of JSON values."""

import io
import json
import math
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from tidegate.files.text import BLANK, FilePath, Lines, UnreadableFile, read_lines

_GAP = re.compile(f"[{BLANK}]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_CUT_SHORT = "the JSON here is cut short: a closing bracket is missing"


class _Parsed(NamedTuple):
    line: int
    value: Any
    text: str


def read_json_lines(path: FilePath) -> Iterator[tuple[int, Any]]:
    """Each value of a file, or of standard input for "-", with the line that it begins on.

    A value may span lines. A file that is one JSON array gives its elements, and is the only kind
    that is held in memory whole.
    """
    return ((line, value) for line, value, _ in read_json_texts(path))


def read_json_texts(path: FilePath) -> Iterator[tuple[int, Any, str]]:
    """As `read_json_lines`, with each value's text too."""
    values = _parse(path, read_lines(path))
    head = list(islice(values, 1))
    if head and isinstance(head[0].value, list):
        head += islice(values, 1)
        if len(head) == 1:  # parsed again one by one, to learn the line of each element
            array = head.pop()
            inside = enumerate(io.StringIO(array.text[1:-1]), array.line)
            values = _parse(path, inside, in_array=True)
    yield from chain(head, values)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).raw_decode


def _parse(path: FilePath, lines: Lines, *, in_array: bool = False) -> Iterator[_Parsed]:
    """Values that follow each other, with blanks or a comma between them."""
    for number, text in lines:
        done = at = 0  # `number` is the line at `done`
        while (at := _past_blanks(text, at)) < len(text):
            if in_array and text[at] == ",":  # there it may begin a line
                at += 1
                continue
            number, done = number + text.count("\n", done, at), at
            try:
                value, end = _decode(text, at)
                if _SURROGATE_ESCAPE.search(text, at, end):
                    json.dumps(value, ensure_ascii=False).encode()
            except json.JSONDecodeError as error:
                # It may go on below. Taking twice the lines each time keeps the work linear.
                wanted = text.count("\n", at) if _past_blanks(text, error.pos) == len(text) else 0
                if not (more := "".join(line for _, line in islice(lines, wanted))):
                    raise _explained(path, number, at, error) from None
                margin = text.rfind("\n", 0, at) + 1
                text, done, at = text[margin:] + more, at - margin, at - margin
                continue
            except RecursionError:
                raise UnreadableFile(path, number, "the value is nested too deeply") from None
            except ValueError as error:
                cause = f"not JSON, which has no NaN, Infinity or half characters ({error})"
                raise UnreadableFile(path, number, cause) from None
            yield _Parsed(number, value, text[at:end])
            at = _past_blanks(text, end)
            ends_line = at == len(text) or "\n" in text[end:at]
            # Otherwise `1,5` or `2026-01-01` would quietly read as several values.
            if not (ends_line or in_array or isinstance(value, dict | list)):
                extra = json.JSONDecodeError("Extra data", text, at)
                raise _explained(path, number, done, extra)
            at += text.startswith(",", at)


def _past_blanks(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    assert gap is not None
    return gap.end()


def _explained(path: FilePath, line: int, at: int, error: json.JSONDecodeError) -> UnreadableFile:
    """The error for a value that begins on `line`, at index `at` of the error's text."""
    before, rest = error.doc[at : error.pos], error.doc[error.pos :]
    at_end = not rest.strip(BLANK)
    if before.startswith("{") and (at_end or (error.colno == 1 and rest.startswith("{"))):
        return UnreadableFile(path, line, _CUT_SHORT)
    if at_end:
        return UnreadableFile(path, line + before.rstrip().count("\n"), _CUT_SHORT)
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    cause = f"not JSON at column {error.colno}: {problem[0].lower()}{problem[1:]}"
    if rest.startswith(("#", "//", "/*")):
        cause += ". JSON has no comments: remove this one"
    elif rest.startswith("```"):
        cause += ". Remove the Markdown fence"
    elif rest[0] in "]}" and before.rstrip().endswith(","):
        cause += ". Remove the comma before the closing bracket"
    elif rest[0] in "'\u2018\u2019\u201c\u201d":
        cause += '. JSON takes only straight double quotes (")'
    return UnreadableFile(path, line + before.count("\n"), cause)
