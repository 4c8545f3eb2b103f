"""Pydantic's validator for a type, changed so that a stored value can be read again and again.

An `Iterable` is read as a list, where pydantic gives an iterator that can be used only once. And
constraints such as `FutureDatetime` are checked only on new input, as they stop holding later.
"""

from collections.abc import Mapping
from typing import Any

from pydantic_core import SchemaValidator

# The keys under which a node of a core schema holds other nodes.
_CHILDREN = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "choices"),
    *("steps", "lax_schema", "strict_schema", "json_schema", "python_schema", "arguments_schema"),
    "fields",
)


def children(node: Mapping[str, Any]) -> list[Any]:
    """The nodes, and lists of nodes, that are directly in this one."""
    return [
        list(node[key].values()) if _is_by_name(node, key) else node[key]
        for key in _CHILDREN
        if key in node
    ]


def validator_for(schema: Any, *, is_new: bool) -> SchemaValidator:
    # Otherwise pydantic would take each model's own validator, and miss the changes.
    return SchemaValidator(_changed(schema, is_new), _use_prebuilt=False)


def _changed(node: Any, is_new: bool) -> Any:
    if isinstance(node, list | tuple):
        return type(node)(_changed(each, is_new) for each in node)
    if not isinstance(node, dict):
        return node
    node = dict(node)
    if node.get("type") == "generator":
        node["type"] = "list"
    if not is_new:
        node.pop("now_op", None)
    for key in node.keys() & {*_CHILDREN, "definitions"}:
        if _is_by_name(node, key):
            node[key] = {name: _changed(each, is_new) for name, each in node[key].items()}
        else:
            node[key] = _changed(node[key], is_new)
    return node


def _is_by_name(node: Mapping[str, Any], key: str) -> bool:
    return key in ("fields", "choices") and isinstance(node[key], dict)
