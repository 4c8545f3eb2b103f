"""A workflow's labels: named keys of its payload, by which its runs are found."""

import re
from collections.abc import Mapping
from typing import Any

from tidegate.schemas.declarations.checks import Checker, KeyReader
from tidegate.schemas.declarations.values import ValueType

MOST_LABELS = 16
LABEL_NAME = re.compile(r"[\w./-]{1,64}")
NAME_RULE = "1 to 64 letters, digits and any of _ . / -"


def check_labels(check: Checker, given: object, payload: ValueType[Any]) -> dict[str, KeyReader]:
    if not isinstance(given, Mapping | None):
        raise check.error('labels must map each name to a key, as in {"order": "order.id"}')
    if len(given or ()) > MOST_LABELS:
        raise check.error(f"it has {len(given or ())} labels, over the limit of {MOST_LABELS}")
    readers = {}
    for name, key in (given or {}).items():
        if not isinstance(name, str) or not LABEL_NAME.fullmatch(name):
            raise check.error(f"a label's name must be {NAME_RULE}: {name!r}")
        if (reader := check.key(f"label {name!r}", key, payload)) is None:
            raise check.error(f"label {name!r} needs a field path or a function")
        readers[name] = reader
    return readers
