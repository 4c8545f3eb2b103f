"""Tells keys and costs apart by what they read, since their names may change or be `<lambda>`.

Nothing here depends on bytecode, so all versions of Python agree.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from inspect import unwrap
from operator import attrgetter, itemgetter
from types import CodeType

from tidegate.schemas.declarations.checks import KeyReader

_ONLY_SPELLING = {"", "get", "getattr", "str"}  # `job.get("a")` reads what `job["a"]` does


def reads_of(reader: KeyReader) -> str:
    """A hash of the names and texts that a reader uses. A path has that of a function like it."""
    words = {part for it in reader.paths or _words(reader.read) for part in it.split(".")}
    text = "\x00".join(sorted(words - _ONLY_SPELLING)).encode(errors="replace")
    return blake2b(text, digest_size=6).hexdigest() if text else ""


def _words(fn: object) -> Iterator[str]:
    if isinstance(fn, partial):
        yield from _words(fn.func)
        yield from _texts([*fn.args, *fn.keywords.values()])
    elif isinstance(fn, attrgetter | itemgetter):
        yield from _texts(fn.__reduce__()[1])
    elif callable(fn) and (code := getattr(fn := unwrap(fn), "__code__", None)):
        yield from _words_in(code) - {fn.__doc__}
        yield from _texts(getattr(fn, "__defaults__", None) or ())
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
