"""The fields of the form for a signal or an update, from its type's JSON Schema.

A field's `kind` is `text`, `integer`, `number`, `choice`, `group` or, for whatever has no better
input, `json`. Values go as JSON text, since a browser's own parser would round large numbers. The
form only helps to write a payload: the nodes judge it.
"""

import json
from typing import Any

from tidegate.schemas.declarations.values import ValueType

Json = dict[str, Any]

_KINDS = {"string": "text", "integer": "integer", "number": "number"}
_VALUES: dict[str, list[object]] = {"boolean": [True, False], "null": [None]}
_DEEPEST = 5  # of groups. A model may hold itself
_NULL = {"type": "null"}


def form_of(kind: ValueType[Any] | None) -> Json:
    schema = (kind and kind.json_schema) or {}
    return _field("payload", schema, True, schema.get("$defs", {}), ())


def _field(name: str, schema: Json, required: bool, defs: Json, within: tuple[str, ...]) -> Json:
    variants = schema.get("anyOf", [])
    others = [each for each in variants if each != _NULL]
    if len(others) == 1:
        schema = others[0] | schema
    elif {each.get("type") for each in others} == {"number", "string"}:
        schema = {"type": "string", "format": "decimal"} | schema  # text keeps all its digits
    ref = schema.get("$ref", "")
    schema = defs.get(ref.rpartition("/")[2], {}) | schema
    field = {
        "name": name,
        "required": required,
        "nullable": _NULL in variants,
        "about": schema.get("description"),
        "default": _text(schema["default"]) if "default" in schema else None,
        "format": schema.get("format"),
    }
    if values := _values(schema):
        bare = all(isinstance(each, str) and each and each == each.strip() for each in values)
        options = [[_text(each), each if bare else _text(each)] for each in values]
        return field | {"kind": "choice", "options": options}
    if "properties" in schema and not (ref and ref in within) and len(within) < _DEEPEST:
        fields = [
            _field(member, each, member in schema.get("required", ()), defs, (*within, ref))
            for member, each in schema["properties"].items()
        ]
        return field | {"kind": "group", "fields": fields}
    return field | {"kind": _KINDS.get(str(schema.get("type")), "json")}


def _values(schema: Json) -> list[object] | None:
    if "const" in schema:
        return [schema["const"]]
    return schema.get("enum") or _VALUES.get(str(schema.get("type")))


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
