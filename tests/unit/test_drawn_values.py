"""Whatever its type, a value arrives equal or is refused."""

import dataclasses
import json
from datetime import datetime

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr

from tests.support.drawn_types import Drawer
from tidegate import InvalidInput
from tidegate.schemas.declarations.value_layout import parts
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.notes import split_notes

SEEDS_PER_TEST = 100


def portrait(value):
    """All that a body can tell about a value, in a form that `==` compares fully."""
    kind = type(value)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return kind, {name: portrait(each) for name, each in vars(value).items()}
    if isinstance(value, SecretStr | SecretBytes):
        return kind, value.get_secret_value()
    if isinstance(value, dict):
        return kind, {repr(key): portrait(each) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        return kind, sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return kind, [portrait(each) for each in value]
    return kind, value.isoformat() if isinstance(value, datetime) else repr(value)


def details(value):
    """What only notes can restore: each time's zone, and the fields that were not set."""
    found = [each for _, each in parts(value)]
    zones = sorted(getattr(it.tzinfo, "key", "") for it in found if isinstance(it, datetime))
    models = [each for each in found if isinstance(each, BaseModel)]
    return zones, sorted(map(unset_defaults, models))


def unset_defaults(model):
    optional = {name for name, it in type(model).model_fields.items() if not it.is_required()}
    return sorted(optional - model.model_fields_set)


def not_json(token):
    raise AssertionError(f"{token} is not JSON")


def pydantics_own(kind, value):
    """What pydantic writes by itself, if that is JSON which gives the value back."""
    try:
        text = kind._adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
        json.loads(text, parse_constant=not_json)
        back = kind._adapter.validate_json(text)
    except (ValueError, AssertionError):
        return None
    return text if portrait(back) == portrait(value) and b'"$tidegate":' not in text else None


def is_kept(seed, every_field):
    drawer = Drawer(seed)
    drawn = drawer.draw()
    kind, kept = ValueType(drawn.annotation, every_field=every_field), True
    for value in [drawn.value() for _ in range(3)]:
        before = portrait(value)
        try:
            text = kind.dump(value)
        except InvalidInput as error:
            assert drawer.lossy, f"seed {seed}: {error}"
            assert "hunter2" not in str(error)
            kept = False
            continue
        json.loads(text, parse_constant=not_json)
        assert portrait(kind.load(text)) == before == portrait(value), f"seed {seed}"
        assert details(kind.load(text)) == details(value), f"seed {seed}"
        if every_field:
            assert pydantics_own(kind, value) in (None, split_notes(text)[0]), f"seed {seed}"
        assert kind.accept(text)[1] == text, f"seed {seed}"
        if not drawer.lossy:  # else plain data may be a validator's input
            assert portrait(kind.load(kind.check(value)[1])) == before, f"seed {seed}"
    return kept


@pytest.mark.parametrize("every_field", [False, True])
@pytest.mark.parametrize("first", range(0, 4 * SEEDS_PER_TEST, SEEDS_PER_TEST))
def test_a_drawn_value_arrives_equal_and_only_a_lossy_one_is_refused(first, every_field):
    seeds = range(first, first + SEEDS_PER_TEST)
    assert {is_kept(seed, every_field) for seed in seeds} == {True, False}
