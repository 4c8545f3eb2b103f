"""Resolves a step's return annotation. Each step call asks, so the answers are cached."""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from types import FunctionType
from typing import Any, Self, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from tidegate.schemas.declarations.annotations import annotations_of
from tidegate.schemas.declarations.values import ANY, ValueType
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import cut

_MOST_CACHED = 4096
_CACHE: dict[Hashable, ValueType[Any]] = {}
_ABSENT = object()
# For an annotation that pydantic cannot read. Unlike `ANY`, it refuses a value that would change.
_OPAQUE: ValueType[Any] = ValueType(object)


def of_given(annotation: Any) -> ValueType[Any]:
    return _cached(("given", annotation), _given, annotation)


def of_class(cls: type) -> ValueType[Any]:
    return _cached(cls, _value_type, cls)


def of_function(fn: Any, owner: object) -> ValueType[Any]:
    """`owner` is the object or class to which the function is bound, if it is."""
    if type(fn) is not FunctionType:  # a builtin, or a mock
        return ANY
    try:
        written = fn.__annotations__.get("return", _ABSENT)
    except NameError:  # from Python 3.14, if any annotation names what only type checkers import
        return _cached((fn, _class_of(owner)), _of_lazy, fn, owner)
    if written is _ABSENT:
        return ANY
    # Functions that are made anew for each call share their code, and so their entry.
    key = (fn.__code__, id(fn.__globals__), written, _class_of(owner))
    if type(written) is str and fn.__closure__:
        named = tuple(each for name, each in _enclosed(fn).items() if name in written)
        return _cached((key, named), _resolve, fn, written, owner)
    return _cached(key, _resolve, fn, written, owner)


def _cached(key: Any, make: Callable[..., ValueType[Any]], *args: Any) -> ValueType[Any]:
    try:
        found = _CACHE.get(key)
    except TypeError:  # an annotation that cannot be hashed
        return make(*args)
    if found is None:
        if len(_CACHE) >= _MOST_CACHED:
            _CACHE.clear()
        found = _CACHE[key] = make(*args)
    return found


def _given(annotation: Any) -> ValueType[Any]:
    if isinstance(annotation, str) or _variables(annotation):
        raise InvalidInput(cut(f"has result_type={annotation!r}; give the type itself, in full"))
    return _value_type(annotation)


def _of_lazy(fn: FunctionType, owner: object) -> ValueType[Any]:
    written = annotations_of(fn).get("return", _ABSENT)
    return ANY if written is _ABSENT else _resolve(fn, written, owner)


def _resolve(fn: FunctionType, written: object, owner: object) -> ValueType[Any]:
    hint = _evaluated(fn, written, owner)
    origin = get_origin(hint) or hint
    if isinstance(origin, type) and issubclass(origin, Awaitable):
        hint = (get_args(hint) or [Any])[-1]
    cls = _class_of(owner)
    if hint is Self and cls is not None:
        return _value_type(cls)
    known = _type_arguments(cls, fn)
    for each in _variables(hint):
        if each not in known:
            known[each] = _evaluated(fn, _widest(fn, each), owner)
    return _value_type(_substituted(hint, known))


def _evaluated(fn: FunctionType, written: object, owner: object) -> Any:
    holder = type("Holder", (), {"__annotations__": {"it": written}})
    try:
        return get_type_hints(holder, fn.__globals__, _scope(fn, owner), include_extras=True)["it"]
    except Exception as error:
        raise _unresolved(fn, f"cannot be resolved at run time ({error})") from None


def _value_type(hint: Any) -> ValueType[Any]:
    if hint is Any:
        return ANY
    try:
        kind: ValueType[Any] = ValueType(hint)
    except Exception:
        return _OPAQUE
    try:
        _ = kind.layout
    except InvalidInput as error:
        raise InvalidInput(f"{error}; define that, or give another result_type=") from None
    return kind


def _unresolved(fn: FunctionType, problem: str) -> InvalidInput:
    return InvalidInput(
        cut(f"calls {fn.__qualname__}, whose return annotation {problem}; give result_type=")
    )


def _class_of(owner: object) -> Any:
    """With its type arguments, for an object made as `Repository[User]()`."""
    if owner is None or isinstance(owner, type):
        return owner
    return getattr(owner, "__dict__", {}).get("__orig_class__") or type(owner)


def _enclosed(fn: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def _scope(fn: FunctionType, owner: object) -> dict[str, Any]:
    """The names beside the module's that an annotation in quotes may use."""
    scope: dict[str, Any] = {}
    cls = _class_of(owner)
    for base in reversed(getattr(get_origin(cls) or cls, "__mro__", ())):
        if base.__name__ in fn.__qualname__.split("."):
            scope |= {name: each for name, each in vars(base).items() if isinstance(each, type)}
            scope |= {each.__name__: each for each in (base, *getattr(base, "__type_params__", ()))}
    scope |= {each.__name__: each for each in getattr(fn, "__type_params__", ())}
    return scope | _enclosed(fn)


def _variables(hint: Any) -> tuple[Any, ...]:
    if isinstance(hint, TypeVar):
        return (hint,)
    return () if isinstance(hint, type) else tuple(getattr(hint, "__parameters__", ()))


def _substituted(hint: Any, known: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return known.get(hint, hint)
    variables = _variables(hint) or _generic_model(hint).get("parameters", ())
    if not any(each in known for each in variables):
        return hint
    return hint[tuple(known.get(each, each) for each in variables)]


def _generic_model(cls: Any) -> Any:
    return getattr(cls, "__pydantic_generic_metadata__", {}) if isinstance(cls, type) else {}


def _type_arguments(cls: Any, fn: FunctionType) -> dict[Any, Any]:
    """What `cls` binds the type variables to, of the class that defines the method `fn`."""
    origin = get_origin(cls) or _generic_model(cls).get("origin") or cls
    if not isinstance(origin, type):
        return {}
    arguments = get_args(cls) or _generic_model(cls).get("args", ())
    pairs = zip(getattr(origin, "__parameters__", ()), arguments, strict=False)
    known = {name: each for name, each in pairs if not _variables(each)}
    if fn.__name__ in vars(origin):
        return known
    for base in vars(origin).get("__orig_bases__", origin.__bases__):
        if hasattr(get_origin(base) or base, fn.__name__):
            return _type_arguments(_substituted(base, known), fn)
    return {}


def _widest(fn: FunctionType, variable: Any) -> Any:
    """A variable that nothing binds stands for its bound, or for any of its constraints."""
    if constraints := getattr(variable, "__constraints__", ()):
        return Union[constraints]  # noqa: UP007
    if (bound := getattr(variable, "__bound__", None)) not in (None, BaseModel):
        return bound
    raise _unresolved(fn, f"has the type variable {variable.__name__}, which nothing binds")
