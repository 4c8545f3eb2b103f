"""Checks the filters of a `list`."""

from typing import Any

import msgspec

from tidegate.processors.history.counts import KEPT_DAYS
from tidegate.processors.requests import listing, run_listing
from tidegate.schemas import keys, limits
from tidegate.schemas.commands import Filters, Request
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.labels import LABEL_NAME, MOST_LABELS, NAME_RULE
from tidegate.schemas.digits import decode_key
from tidegate.schemas.durations import past_instant_ms
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.key_values import is_key_text, key_text
from tidegate.schemas.records import NULL, ControlRecord

_MOST_LISTED = 1000
_WINDOW = ("since", "until")
_OF_WORK = ("key", "labels", *_WINDOW)
_OF_RUNS = (*_OF_WORK, "error_group")
_FILTERS = {
    **dict.fromkeys(("runs", "totals", "errors"), _OF_RUNS),
    **dict.fromkeys(("keys", "queue", "shares"), ("name", "key")),
    **dict.fromkeys(("counts", "trends"), _WINDOW),
    "waiting": _OF_WORK,
    "limits": ("name",),
}


def fill(catalog: Catalog, record: ControlRecord, request: Request, sent_ms: int) -> None:
    request.name = kind = record.kind or "runs"
    if kind not in listing.KINDS:
        raise InvalidInput(f"kind must be one of {', '.join(listing.KINDS)}")
    if kind in ("runs", "totals") and record.status not in (None, *listing.RUN_STATES):
        raise InvalidInput(f"status must be one of {', '.join(listing.RUN_STATES)}")
    if kind == "limits" and record.status not in (None, "all"):
        raise InvalidInput("status must be all, to list the declared limits too, or be left out")
    if kind == "errors" and record.status not in (None, "failed"):
        raise InvalidInput("errors are those of failed runs; leave status out")
    if kind in ("counts", "trends") and record.tenant is not None:
        raise InvalidInput(f"{kind} are not kept by tenant; list its totals, starts or runs")
    if kind == "trends" and record.since is None:
        raise InvalidInput("trends need since, such as 1h")
    of_one_key = kind in ("queue", "shares") or (kind == "keys" and record.key != NULL)
    if of_one_key and record.name is None:
        raise InvalidInput(f"a list of one key's {kind} needs the name of its limit")
    request.limit = 100 if record.limit is None else record.limit
    if not 1 <= request.limit <= _MOST_LISTED:
        raise InvalidInput(f"limit must be from 1 to {_MOST_LISTED:,}")
    if record.cursor and (
        len(record.cursor) > 4 * limits.KEY_BYTES
        or (kind == "runs" and not run_listing.CURSOR.fullmatch(record.cursor))
    ):
        raise InvalidInput("the cursor is not one that a page gave")
    request.status, request.cursor = record.status and record.status[:100], record.cursor or ""
    request.to = keys.place(record.id or "")
    if given := [name for name in (*_OF_RUNS, "name") if getattr(record, name) not in (None, NULL)]:
        if unread := [name for name in given if name not in _FILTERS.get(kind, ())]:
            raise InvalidInput(f"a list of {kind} has no filter {unread[0]}")
        request.filters = _filters(catalog, record, sent_ms)


def _filters(catalog: Catalog, record: ControlRecord, sent_ms: int) -> Filters:
    filters = Filters(labels=_labels(catalog, record))
    if record.key != NULL:
        filters.key = _text("key", _decoded("key", record.key, 1))
    if record.name is not None:
        filters.limit_name = limits.check_name("name", record.name)
        if not keys.ControlName.parse(record.name).scope:
            raise InvalidInput("name must be a limit's whole name, as a list of limits gives it")
    if record.error_group is not None:
        filters.error_group = limits.check_name("error_group", record.error_group)
    since_ms = filters.since_ms = _time("since", record.since, sent_ms)
    until_ms = filters.until_ms = _time("until", record.until, sent_ms)
    if since_ms is not None and until_ms is not None and until_ms < since_ms:
        raise InvalidInput("until is before since")
    if record.kind == "counts" and since_ms is None:
        raise InvalidInput("counts need since, to count the runs that ended before until")
    if record.kind in ("counts", "trends") and (since_ms or 0) < sent_ms - KEPT_DAYS * 86_400_000:
        raise InvalidInput(f"ended runs are counted for {KEPT_DAYS} days; give a later since")
    if record.kind == "trends":  # every partition must end them at the same time
        filters.until_ms = sent_ms + 1 if until_ms is None else min(until_ms, sent_ms + 1)
    return filters


def _time(name: str, value: int | float | str | None, sent_ms: int) -> int | None:
    try:
        return None if value is None else past_instant_ms(value, sent_ms)
    except InvalidInput as error:
        raise InvalidInput(f"{name} {error}") from None


def _labels(catalog: Catalog, record: ControlRecord) -> dict[str, str]:
    """A name that no workflow declares is taken, since an earlier deploy's runs may have it."""
    given = {} if record.labels == NULL else _decoded("labels", record.labels, MOST_LABELS)
    if not isinstance(given, dict) or len(given) > MOST_LABELS:
        raise InvalidInput(f"labels must map at most {MOST_LABELS} names to their values")
    workflows = [it for it in catalog.workflows.values() if record.workflow in (None, it.name)]
    found = {}
    for name, value in given.items():
        if not LABEL_NAME.fullmatch(name):
            raise InvalidInput(f"a label's name is {NAME_RULE}")
        reader = next((it.labels[name] for it in workflows if name in it.labels), None)
        parts = value if isinstance(value, list) else [value]
        typed = reader.typed(parts) if reader and not is_key_text(value) else value
        found[name] = _text(f"label {name!r}", typed)
    return found


def _decoded(what: str, text: msgspec.Raw, values: int) -> Any:
    limits.check_json(what, bytes(text), values * 8 * limits.KEY_BYTES)
    try:
        return decode_key(text)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"{what} {error}") from None


def _text(what: str, value: Any) -> str:
    try:
        return key_text(msgspec.json.decode(value) if is_key_text(value) else value)
    except InvalidInput as error:
        raise InvalidInput(f"{what} {error}") from None
