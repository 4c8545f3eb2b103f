"""Tells keys and costs apart by what they read, since their names may change or be `<lambda>`.

Nothing here depends on bytecode, so all versions of Python agree.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from inspect import getsource, unwrap
from operator import attrgetter, itemgetter
from types import CodeType

from tidegate.schemas.declarations.checks import KeyReader

_ONLY_SPELLING = {"", "get", "getattr", "str"}  # `job.get("a")` reads what `job["a"]` does


def reads_of(reader: KeyReader) -> str:
    """A hash of the names and texts that a reader uses. A path has that of a function like it."""
    return _hash(reader.paths or [*_words(reader.read), *_bound_texts(reader.read)])


def code_reads_of(reader: KeyReader) -> str:
    """The same without the values that its function was made with, which a body may vary."""
    return _hash(reader.paths or _words(reader.read))


def hint_of(readers: Iterable[KeyReader], payload: object) -> str:
    """A hash of the variables that functions close over, and of the fields that those name."""
    words: list[str] = []
    for fn in (each.read for each in readers if each.reads_payload and not each.paths):
        words += getattr(getattr(fn, "__code__", None), "co_freevars", ())
        if texts := [each.partition(".")[0] for each in _bound_texts(fn)]:
            fields = payload if isinstance(payload, Mapping) else dir(payload)
            words += [each for each in texts if each in fields]
    return _hash(words)


def version_of(reader: KeyReader) -> str:
    """Text that changes when a reader does, though not when only a function that it calls does."""
    if reader.paths or not reader.reads_payload:
        return reader.label
    try:
        source = getsource(reader.read)
    except (OSError, TypeError):  # it is no plain function, or has no file
        source = ""
    return f"{reader.label} {reads_of(reader)} {source}"


def _hash(texts: Iterable[str]) -> str:
    words = {part for it in texts for part in it.split(".")}
    text = "\x00".join(sorted(words - _ONLY_SPELLING)).encode(errors="replace")
    return blake2b(text, digest_size=6).hexdigest() if text else ""


def _words(fn: object) -> Iterator[str]:
    if isinstance(fn, partial):
        yield from _words(fn.func)
    elif isinstance(fn, attrgetter | itemgetter):
        yield from _texts(fn.__reduce__()[1])
    elif callable(fn) and (code := getattr(fn := unwrap(fn), "__code__", None)):
        yield from _words_in(code) - {fn.__doc__}


def _bound_texts(fn: object) -> Iterator[str]:
    if isinstance(fn, partial):
        yield from _bound_texts(fn.func)
        yield from _texts([*fn.args, *fn.keywords.values()])
    elif callable(fn):
        yield from _texts(getattr(fn := unwrap(fn), "__defaults__", None) or ())
        for cell in getattr(fn, "__closure__", None) or ():
            with suppress(ValueError):  # it is not assigned yet
                yield from _texts([cell.cell_contents])


@lru_cache(maxsize=1024)
def _words_in(code: CodeType) -> frozenset[str]:
    inner = [_words_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(code.co_names).union(_texts(code.co_consts), *inner)


def _texts(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, tuple):
            yield from _texts(value)
