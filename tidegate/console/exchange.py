"""What the API's routes share: reading the page's requests, and answering in JSON."""

from typing import Any, TypeVar

import msgspec
from aiohttp import web
from msgspec import Struct
from msgspec.structs import asdict, replace

from tidegate.console.following import now_ms
from tidegate.console.spellings import key_readers, label_readers, value_of
from tidegate.interface.publishing import json_of
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import NO_TENANT
from tidegate.schemas.records import ControlRecord
from tidegate.topology.intake.requests import command_for
from tidegate.topology.intake.starts import Starter

T = TypeVar("T")


class TargetQuery(Struct, forbid_unknown_fields=True, kw_only=True):
    run_id: str | None = None
    workflow: str | None = None
    start_id: str | None = None
    tenant: str | None = None


def checked(catalog: Catalog, op: str, given: Struct, **more: object) -> ControlRecord:
    """By the nodes' own rules, or a mistyped address would leave a dead letter per refresh."""
    fields: dict[str, Any] = {**asdict(given), **more, "op": op}
    if fields.get("start_id"):  # a page's link names the start's tenant, if it has one
        fields["tenant"] = fields["tenant"] or NO_TENANT
    workflow = fields.get("workflow")
    if (key := fields.pop("key", None)) is not None:
        readers = key_readers(catalog, workflow, fields.get("name"))
        fields["key"] = json_of("key", value_of(key, readers))
    if (labels := fields.pop("labels", None)) is not None:
        values = {
            name: value_of(text, label_readers(catalog, workflow, name))
            for name, text in _decoded(labels.encode(), dict[str, str]).items()
        }
        fields["labels"] = json_of("labels", values)
    record = ControlRecord(**fields)
    command_for(catalog, Starter(catalog), replace(record, id=record.id or "check"), now_ms(), 0)
    return record


def json_reply(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def query_of(request: web.Request, kind: type[T]) -> T:
    try:
        given = {name: text for name, text in request.query.items() if text}
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"the query cannot be used: {error}") from None


async def body_of(request: web.Request, kind: type[T]) -> T:
    return _decoded(await request.read(), kind)


def _decoded(text: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"the request cannot be used: {error}") from None
