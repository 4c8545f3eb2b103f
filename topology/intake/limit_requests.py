"""Checks a `set_limit` or `reset_limit`, and reads its key as the limit's own key is read."""

import msgspec

from tidegate.processors.requests.limits import has_no_key
from tidegate.schemas import keys, limits
from tidegate.schemas.commands import Request
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.checks import KeyReader
from tidegate.schemas.digits import decode_key
from tidegate.schemas.durations import delay_ms
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.key_values import is_key_text, key_parts, key_text
from tidegate.schemas.records import NULL, ControlRecord
from tidegate.topology.intake import refusals


def fill(catalog: Catalog, record: ControlRecord, request: Request) -> None:
    if record.tenant is not None:
        raise InvalidInput("a limit follows only its key; give the customer as key, not as tenant")
    name = request.name = request.subject = limits.check_name("name", record.name)
    if record.op == "set_limit":
        request.limit = limits.check_whole("limit", record.limit, limits.UNITS)
        request.duration_ms = None if record.duration is None else _duration_ms(record.duration)
    elif record.limit is not None or record.duration is not None:
        raise InvalidInput("it takes no limit or duration; set_limit does")
    # Other code may read a repeat's key otherwise, so the address does not depend on the key.
    request.to, request.via = keys.bucket(name, None), "limit"
    if record.key != NULL:
        with refusals.kept(record, request):
            request.key, request.tenant = _key(catalog, name, bytes(record.key))


def _duration_ms(duration: float | str) -> int:
    try:
        duration_ms = delay_ms(duration)
    except InvalidInput as error:
        raise InvalidInput(f"duration {error}") from None
    if not duration_ms:
        raise InvalidInput("duration must be at least 1 ms; with none, it lasts until reset_limit")
    return duration_ms


def _key(catalog: Catalog, name: str, text: bytes) -> tuple[str, str | None]:
    """The key's text, and the tenant that it names if the declarations tell."""
    limits.check_json("key", text, 8 * limits.KEY_BYTES)
    reader, tenant = _readers(catalog, name)
    try:
        parts = _parts(decode_key(text), reader)
        parts = key_parts(reader.typed(parts) if reader else parts)
        key = key_text(parts)
    except (InvalidInput, msgspec.DecodeError) as error:
        raise InvalidInput(f"key {error}") from None
    paths = reader.paths if reader else ()
    if not parts or (len(paths) > 1 and len(parts) != len(paths)):
        wanted = f"one part for each of {', '.join(paths)}" if paths else "at least one part"
        raise InvalidInput(f"a key of limit {name!r} has {wanted}, but this has {len(parts)}")
    owners = (part for path, part in zip(paths, parts, strict=False) if path == tenant)
    return key, next(owners, None)


def _readers(catalog: Catalog, name: str) -> tuple[KeyReader | None, str | None]:
    """A run's limit's key, and the path of its workflow's tenant. A step's limit has neither."""
    for workflow in catalog.workflows.values():
        for limit in workflow.rates + workflow.permits:
            if limit.name == name:
                if limit.key is None:
                    raise InvalidInput(has_no_key(name))
                return limit.key, workflow.tenant.label if workflow.tenant else None
    return None, None


def _parts(given: object, reader: KeyReader | None) -> list[object] | list[str]:
    """`why` and `list` write a key of several parts as a JSON array. That text names it too."""
    if isinstance(given, str) and is_key_text(given):
        parts = msgspec.json.decode(given, type=list[str])
        if not (reader is not None and reader.types == (str,) and parts[1:]):
            return parts
    return given if isinstance(given, list) else [given]
