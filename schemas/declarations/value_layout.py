"""What pydantic's core schema says about a type, as far as writing its values depends on it."""

import dataclasses
import operator
from collections import deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import SchemaValidator, core_schema

from tidegate.schemas.declarations.value_validators import children, validator_for

Path = tuple[str | int, ...]
JSON_SCALARS = frozenset({str, int, float, bool, type(None)})
SECRETS = (Secret, SecretStr, SecretBytes)
COLLECTIONS = (list, tuple, set, frozenset, deque)
NO_DEFAULT = object()
ABSENT = object()

_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple, str, int)
# Nodes that read back what they write, provided that they have only these options.
_SIMPLE_NODES = {"none", "bool", "int", "float", "str", "nullable", "list", "default"}
_SIMPLE_NODES |= {"model-fields", "model-field"}
_SIMPLE_OPTIONS = {"type", "metadata", "ref", "schema", "items_schema", "fields", "computed_fields"}
_SIMPLE_OPTIONS |= {"default", "default_factory", "default_factory_takes_data", "model_name"}
_CONSTRAINTS = {"gt", "ge", "lt", "le", "min_length", "max_length", "pattern"}
_SIMPLE_OPTIONS |= {*_CONSTRAINTS, "frozen"}


class Field(NamedTuple):
    """`paths` are where JSON may hold the field; it is written at the first."""

    name: str
    paths: tuple[Path, ...]
    excluded: bool
    has_factory: bool
    validated_factory: Callable[[], Any] | None  # if what it makes goes through the validators
    default: object  # what every reading gives it if the JSON lacks it, or else `NO_DEFAULT`
    is_tag: bool  # a `Literal`, by which a union may tell its members apart
    is_misplaced: bool  # pydantic writes it under a name that validation does not look for


class TypeLayout:
    """The classes that a type mentions, with their fields, and what the type rules out."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.classes: dict[type, list[Field]] = {}
        # The classes among which a union chooses, each with its schema.
        self.members: dict[type, Any] = {}
        # Only those that rename, exclude or make a field. The others are written like any dict.
        self.typed_dicts: list[list[Field]] = []
        # Whether two readings of one text may differ: a factory or a user's validator takes part.
        self.varies = False
        # Whether a value that pydantic writes with no warning is sure to be read back equal.
        # The exception is a float that is not finite, which is written as null.
        self.simple = True
        self.has_floats = self.has_unions = self.has_iterables = self.reads_clock = False
        self.has_constraints = self.has_decimals = False
        self._definitions = {each["ref"]: each for each in schema.get("definitions", ())}
        self._seen: set[tuple[int, bool]] = set()
        self._validators: dict[tuple[type, bool], SchemaValidator] = {}
        self._root = schema = dict(schema)
        self.root_class: type | None = schema.get("cls")
        self._scan(schema, {}, in_union=False)
        # Whether `==` sees every change that matters. Between models it compares types too.
        self.equality_tells = not self.members and all(map(_compares_fully, self.classes))
        # The fields that JSON may leave out while they are unset, by model.
        self.omissible = {cls: found for cls in self.classes if (found := self._omissible(cls))}
        # Whether some field is written although it is unset, so that `exclude_unset` will not do.
        self.writes_unset = any(
            each.has_factory or (each.is_tag and self.members)
            for fields in self.classes.values()
            for each in fields
        )
        self.misplaces = any(it.is_misplaced for each in self.omissible.values() for it in each)
        configs = (getattr(each, "model_config", {}) for each in self.classes)
        self.uses_enum_values = any(each.get("use_enum_values") for each in configs)

    def fields_of(self, value: object) -> list[Field] | None:
        """A dict does not know its TypedDict, so it gets the first that has all of its keys."""
        if not isinstance(value, dict):
            return self.classes.get(origin_of(type(value)))
        fitting = (it for it in self.typed_dicts if value.keys() <= {each.name for each in it})
        return next(fitting, None)

    def name_of(self, member: type) -> str:
        clash = sum(each.__name__ == member.__name__ for each in self.members) > 1
        return full_name(member) if clash else member.__name__

    def validator_of(self, name: str, is_new: bool) -> SchemaValidator | None:
        """That of the one union member with this name."""
        found = [each for each in self.members if name in (each.__name__, full_name(each))]
        if len(found) != 1:
            return None
        if (member := found[0], is_new) not in self._validators:
            node = {key: each for key, each in self.members[member].items() if key != "ref"}
            schema = core_schema.definitions_schema(node, list(self._definitions.values()))
            self._validators[member, is_new] = validator_for(schema, is_new=is_new)
        return self._validators[member, is_new]

    def unset_in(self, value: object) -> list[Field]:
        """The fields of a model that were never set, and that still hold their defaults."""
        fields = self.omissible.get(type(value)) or self.omissible.get(origin_of(type(value)))
        if not fields or not isinstance(value, BaseModel):
            return []
        given, state = value.__pydantic_fields_set__, vars(value)
        return [
            each
            for each in fields
            if each.name not in given and _is_default(state.get(each.name), each.default)
        ]

    def _omissible(self, cls: type) -> list[Field]:
        if not (isinstance(cls, type) and issubclass(cls, BaseModel)):
            return []  # only a model knows which of its fields were set
        in_union = cls in map(origin_of, self.members)
        return [
            each
            for each in self.classes[cls]
            if each.default is not NO_DEFAULT and not (in_union and each.is_tag)
        ]

    def _scan(self, node: Any, config: Mapping[str, Any], in_union: bool) -> None:
        if isinstance(node, list | tuple):
            for each in node:
                self._scan(each, config, in_union)
            return
        if not isinstance(node, dict) or (id(node), in_union) in self._seen:
            return
        self._seen.add((id(node), in_union))
        kind, config = node.get("type"), node.get("config", config)
        self.simple &= self._is_simple(node)
        self.has_floats |= kind == "float"
        self.has_decimals |= kind == "decimal"
        self.has_iterables |= kind == "generator"
        self.has_constraints |= not _CONSTRAINTS.isdisjoint(node)
        self.reads_clock |= "now_op" in node
        self.varies |= _may_vary(node)
        if kind == "definition-ref":
            self._scan(self._definitions[node["schema_ref"]], config, in_union)
        elif kind == "literal":  # pydantic finds a plain Enum's member here only as an instance
            for each in node["expected"]:
                if isinstance(each, Enum) and each != each.value:
                    self.members[type(each)] = core_schema.enum_schema(type(each), [*type(each)])
        elif kind == "typed-dict":
            fields = _fields(node, config)
            if any(it.excluded or it.has_factory or it.paths[0] != (it.name,) for it in fields):
                self.typed_dicts.append(fields)
        elif kind in ("model", "dataclass", "enum", "named-tuple", "call"):
            cls = node.get("cls") or node["function"]
            self.classes[origin_of(cls)] = _fields(node, config)
            if in_union:
                self.members.setdefault(cls, node)
            in_union = False
        in_union |= kind in ("union", "tagged-union")
        # Pydantic's own types, such as SecretStr, use unions that have an error of their own.
        self.has_unions |= kind == "union" and node.get("custom_error_type") is None
        self._scan(children(node), config, in_union)

    def _is_simple(self, node: dict[str, Any]) -> bool:
        if node.get("type") != "model":
            return node.get("type") in _SIMPLE_NODES and node.keys() <= _SIMPLE_OPTIONS
        config = node.get("config", {})
        hooks = ("custom_init", "root_model", "post_init", "serialization")
        return (
            node is self._root  # further in, pydantic writes a subclass with no warning
            and not any(node.get(each) for each in hooks)
            and config.keys() <= {"title", "extra_fields_behavior"}
            and config.get("extra_fields_behavior") != "allow"
            # Computed fields are written, and a model that forbids extras would not read them.
            and not (config.get("extra_fields_behavior") == "forbid" and _computes(node))
        )


def _computes(node: dict[str, Any]) -> bool:
    return bool(node["schema"].get("computed_fields"))


def _is_default(value: object, default: object) -> bool:
    """A default list or model can be changed in place, which does not make its field set."""
    try:
        return value is default or bool(value == default)
    except Exception:  # as an array's `==` may
        return False


def _compares_fully(cls: Any) -> bool:
    return cls.__eq__ is BaseModel.__eq__ or (isinstance(cls, type) and issubclass(cls, Enum))


def _may_vary(node: dict[str, Any]) -> bool:
    if isinstance(function := node.get("function"), dict):
        called = getattr(function["function"], "func", function["function"])
        return not str(getattr(called, "__module__", "")).startswith("pydantic.")
    return _has_factory(node) or bool(node.get("post_init") or node.get("custom_init"))


def _has_factory(node: dict[str, Any]) -> bool:
    return node.get("default_factory", list) not in _EMPTY_FACTORIES


def _fields(node: Any, config: Mapping[str, Any]) -> list[Field]:
    if node.get("root_model"):
        return []
    while "schema" in node:  # past the class, and the validators of the whole
        node = node["schema"]
    found = node.get("fields", ())
    named = found.items() if isinstance(found, dict) else [(it["name"], it) for it in found]
    return [_field(name, each, config) for name, each in named]


def _field(name: str, node: dict[str, Any], config: Mapping[str, Any]) -> Field:
    alias = node.get("validation_alias") if config.get("validate_by_alias", True) else None
    if alias is None or isinstance(alias, str):
        paths: list[Path] = [(alias or name,)]
    else:
        paths = [tuple(each) for each in (alias if isinstance(alias[0], list) else [alias])]
    if config.get("validate_by_name") or config.get("populate_by_name"):
        paths.append((name,))
    default = node["schema"]
    validated = default.get("validate_default", config.get("validate_default"))
    callable_alone = validated and not default.get("default_factory_takes_data")
    return Field(
        name,
        tuple(paths),
        bool(node.get("serialization_exclude")),
        _has_factory(default),
        default.get("default_factory") if callable_alone else None,
        _fixed_default(default),
        default.get("schema", default).get("type") == "literal",
        (node.get("serialization_alias") or name,) not in paths,
    )


def _fixed_default(node: dict[str, Any]) -> object:
    if node.get("default_factory") in _EMPTY_FACTORIES:
        return node["default_factory"]()
    return node.get("default", NO_DEFAULT)


def origin_of(cls: type) -> type:
    """`Page` for `Page[int]`: pydantic makes two classes of them, and counts them as one."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def full_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def attributes(value: object) -> dict[str, Any] | None:
    """The fields of a model or a dataclass, by name. None for any other value."""
    if isinstance(value, BaseModel):
        state = vars(value)
        fields = {name: state[name] for name in type(value).model_fields if name in state}
        return fields | (value.__pydantic_extra__ or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [each.name for each in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def parts(value: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """A value and all that is in it, each with its path."""
    yield path, value
    if isinstance(value, SECRETS):
        yield from parts(value.get_secret_value(), path)
    elif isinstance(value, COLLECTIONS):
        for index, each in enumerate(value):
            yield from parts(each, (*path, index))
    elif named := (value if isinstance(value, Mapping) else attributes(value)):
        for name, each in named.items():
            yield from parts(each, (*path, step_to(name)))


def with_lists(value: Any) -> Any:
    """The value with a list for each iterator in it, since writing one would use it up.

    Models, dataclasses, lists and dicts are changed in place, so their owner keeps the items too.
    """
    if isinstance(value, Iterator | range | KeysView | ValuesView | ItemsView):
        value = list(value)
    if isinstance(value, tuple):
        items = [with_lists(each) for each in value]
        if any(map(operator.is_not, items, value)):
            return getattr(value, "_make", tuple)(items)
    elif isinstance(value, list | dict):
        for key, each in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if (listed := with_lists(each)) is not each:
                value[key] = listed
    else:
        for name, each in (attributes(value) or {}).items():
            if (listed := with_lists(each)) is not each:
                object.__setattr__(value, name, listed)
    return value


def at_path(data: Any, path: Path) -> object:
    try:
        for part in path:
            if isinstance(data, Mapping) and part not in data:  # a defaultdict would make it
                return ABSENT
            data = data[part]
    except (LookupError, TypeError):
        return ABSENT
    return data


def step_to(key: object) -> str:
    """A key as part of a path. One that is not text is data, and is not shown."""
    return key if isinstance(key, str) else "*"


def field_at(path: Path) -> str:
    return f"field {'.'.join(map(str, path))!r}" if path else "it"
