"""One value of every stored class, with each field set, and its bytes."""

from importlib import import_module
from itertools import count

import msgspec
from msgspec import inspect

from tidegate.schemas.stored import Stored, dump

# Between them they import every module that defines a stored class.
_MODULES = ("processors.partition", "topology.engine.loop", "worker.retries")


def stored_classes():
    """By name. Bases that are never stored themselves are left out."""
    for module in _MODULES:
        import_module(f"tidegate.{module}")

    def leaves(kind):
        below = kind.__subclasses__()
        return [leaf for each in below for leaf in leaves(each)] if below else [kind]

    def module_of(kind):
        module = kind.__module__
        return "commands" if ".commands." in module else module.rpartition(".")[2]

    return {f"{module_of(it)}.{it.__name__}": it for it in leaves(Stored)}


def specimen_of(name, kind):
    value = _made_up(inspect.type_info(kind), count(1))
    return {"class": name, "bytes": dump(value).hex(), "fields": by_name(value)}


def by_name(value):
    """As JSON can hold it, with the fields' names that the stored bytes leave out."""
    if isinstance(value, msgspec.Struct):
        return {name: by_name(each) for name, each in msgspec.structs.asdict(value).items()}
    if isinstance(value, dict):
        return {str(key): by_name(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [by_name(each) for each in value]
    return value.decode() if isinstance(value, bytes) else value


def _made_up(kind, numbers):
    number = next(numbers)
    match kind:
        case inspect.StructType():
            return kind.cls(**{it.name: _made_up(it.type, numbers) for it in kind.fields})
        case inspect.UnionType():
            present = [each for each in kind.types if not isinstance(each, inspect.NoneType)]
            return _made_up(present[number % len(present)], numbers)
        case inspect.LiteralType():
            return kind.values[number % len(kind.values)]
        case inspect.ListType() | inspect.VarTupleType():
            return [_made_up(kind.item_type, numbers)]
        case inspect.TupleType():
            return [_made_up(each, numbers) for each in kind.item_types]
        case inspect.DictType():
            return {_made_up(kind.key_type, numbers): _made_up(kind.value_type, numbers)}
    return {
        inspect.StrType: f"s{number}",
        inspect.AnyType: f"a{number}",
        inspect.BytesType: b"b%d" % number,
        inspect.IntType: number,
        inspect.FloatType: number + 0.5,
        inspect.BoolType: number % 2 == 0,
    }[type(kind)]
