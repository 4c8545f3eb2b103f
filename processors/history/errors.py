"""Groups errors: by their type, and their message without its numbers, ids and quoted values."""

import re
from functools import lru_cache

from tidegate.schemas.keys import digest
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.seals import hidden

# A step's name is quoted too, but it tells errors apart.
_WORD = re.compile(r"""(?<!\w)(?<!step )'[^']*'|"[^"]*"|[\w@.-]+""")
_VARIES = re.compile(r"""^['"]|[\d@]""")


def group_of(error: ErrorInfo | None) -> str | None:
    return None if error is None else _group(error.type, error.message)


@lru_cache(maxsize=1024)
def _group(kind: str, message: str) -> str:
    pattern = _WORD.sub(lambda word: "#" if _VARIES.search(word[0]) else word[0], hidden(message))
    return digest(f"{kind}\x00{pattern}")
