"""An error from a step's `errors=` is a result: it is recorded, and raised again on replay."""

from collections.abc import Iterator

import msgspec


def fields(error: BaseException) -> dict[str, object]:
    """What JSON can hold of a declared error."""
    attributes = {name: _plain(value) for name, value in vars(error).items() if name[:1] != "_"}
    return {"args": [_plain(each) for each in error.args], "attributes": attributes}


def _plain(value: object) -> object:
    try:
        return msgspec.to_builtins(value, str_keys=True)
    except (TypeError, ValueError, RecursionError):
        return str(value)


def rebuilt(
    declared: tuple[type[BaseException], ...], name: str, saved: dict[str, object]
) -> BaseException | None:
    """Without calling `__init__`, whose parameters need not be the error's `args`."""
    kind = next((each for each in _family(declared) if each.__name__ == name), None)
    if kind is None:
        return None
    args, attributes = saved["args"], saved["attributes"]
    assert isinstance(args, list) and isinstance(attributes, dict)
    try:
        error = kind.__new__(kind, *args)
    except Exception:  # a type whose `__new__` wants more than its `args`
        return None
    error.args = tuple(args)
    vars(error).update(attributes)
    return error


def _family(kinds: tuple[type[BaseException], ...]) -> Iterator[type[BaseException]]:
    yield from kinds
    for kind in kinds:
        yield from _family(tuple(kind.__subclasses__()))
