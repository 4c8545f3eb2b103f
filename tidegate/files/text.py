"""Reads a text file line by line: UTF-8, or UTF-16 that begins with a byte-order mark."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial

import webencodings

from tidegate.schemas.errors import ConfigError
from tidegate.schemas.limits import KIB

FilePath = str | os.PathLike[str]
Lines = Iterator[tuple[int, str]]

# Joined files have byte-order marks inside, and some Windows tools end a file with Ctrl-Z.
BLANK = " \t\n\ufeff\x1a\xa0\u200b"
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_UTF_8 = "this is not UTF-8 text: save the file as UTF-8, uncompressed"
_BAD_UTF_16 = "this UTF-16 text is damaged or cut short: save the file as UTF-8"
_ZERO_BYTES = (
    "this has zero bytes, as UTF-32, UTF-16 with no byte-order mark and binary files do: "
    "save the file as UTF-8, uncompressed"
)


class UnreadableFile(ConfigError):
    """A file that cannot be read. The message gives the file, the line and the cause."""

    def __init__(self, path: FilePath, line: int | None, cause: str) -> None:
        name = "standard input" if path == "-" else os.fspath(path)
        super().__init__(f"{name}: {cause}" if line is None else f"{name}, line {line}: {cause}")


def read_lines(path: FilePath) -> Lines:
    """The numbered lines of a file, or of standard input for "-". Every line break is "\\n"."""
    number = 0
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as source:
            chunks = iter(partial(source.readline, 64 * KIB), b"")
            # Bytes that are not UTF-8 are escaped, so that the error below can name their line.
            pieces, _ = webencodings.iter_decode(chunks, "utf-8", "surrogateescape")
            for number, line in enumerate(_split(pieces), 1):
                if "\0" in line:
                    raise UnreadableFile(path, number, _ZERO_BYTES)
                if not line.isascii() and _UNDECODED.search(line):
                    raise UnreadableFile(path, number, _NOT_UTF_8)
                yield number, line
    except UnicodeDecodeError:
        raise UnreadableFile(path, number + 1, _BAD_UTF_16) from None
    except OSError as error:
        raise UnreadableFile(path, None, f"cannot be read: {error.strerror}") from None


def _split(pieces: Iterable[str]) -> Iterator[str]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    begun: list[str] = []
    for piece in pieces:
        *ends, rest = newlines.decode(piece).split("\n")
        for end in ends:
            yield "".join([*begun, end, "\n"])
            begun.clear()
        begun.append(rest)
    if last := "".join(begun) + newlines.decode("", final=True):
        yield last
