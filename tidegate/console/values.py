"""Users' values as text for the page. A browser's own parser would round large numbers."""

import json
import sys
from typing import Any

from tidegate.schemas.records import OMITTED
from tidegate.schemas.seals import hidden

_SEALED = "$sealed"
_MOST_CHARACTERS = 64 * 1024
_BRIEF_CHARACTERS = 300


def shown(value: object, most: int = _MOST_CHARACTERS) -> dict[str, Any] | None:
    """`large` marks a value of which there is more to ask for."""
    if value is None:
        return None
    if _is_sealed(value):
        return {"sealed": True}
    if isinstance(value, dict) and value.keys() == {OMITTED} and type(value[OMITTED]) is int:
        return shown_text(f"({value[OMITTED]:,} bytes, too large to show here)") | {"large": True}
    return shown_text(json.dumps(without_secrets(value), indent=2, ensure_ascii=False), most)


def shown_text(text: str, most: int = _MOST_CHARACTERS) -> dict[str, Any]:
    return {"text": text[:most], "omitted": max(0, len(text) - most)}


def described(description: dict[str, Any]) -> Any:
    """A reply to `describe`, with each of its free-form values as `shown` gives it."""
    values = {name: shown(description.get(name)) for name in ("payload", "context", "progress")}
    found = _with_values(description) | values
    for name in description.keys() & {"steps", "waits"}:
        found[name] = list(map(_with_values, description[name]))
    if outcome := description.get("outcome"):
        found["outcome"] = {**outcome, "output": shown(outcome["output"])}
    return without_secrets(found)


def whole_step(step: dict[str, Any]) -> Any:
    return without_secrets(_with_values(step, sys.maxsize))


def _with_values(item: dict[str, Any], most: int = _MOST_CHARACTERS) -> dict[str, Any]:
    """A run, step or wait, with its result and its traceback as the page takes them."""
    traceback = item.get("traceback")
    traceback = shown_text(traceback) if isinstance(traceback, str) else shown(traceback)
    return item | {"result": shown(item.get("result"), most), "traceback": traceback}


def brief(detail: object) -> str:
    """A ledger entry's detail on one line."""
    return _words(without_secrets(detail))[:_BRIEF_CHARACTERS]


def _words(detail: object) -> str:
    if not isinstance(detail, dict):
        return str(detail)
    if detail.keys() == {"type", "message"}:
        return f"{detail['type']}: {detail['message']}"
    given = {name: _words(each) for name, each in detail.items() if each is not None}
    return ", ".join(text if name == "error" else f"{name}: {text}" for name, text in given.items())


def _is_sealed(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {_SEALED}


def without_secrets(value: object) -> Any:
    if _is_sealed(value):
        return "(encrypted)"
    if isinstance(value, str):
        return hidden(value)
    if isinstance(value, dict):
        return {name: without_secrets(each) for name, each in value.items()}
    return list(map(without_secrets, value)) if isinstance(value, list) else value
