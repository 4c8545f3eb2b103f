"""Users' values to JSON and back, by their annotated types.

Pydantic does not promise that reading undoes writing. So a value is written, read back and
compared. Pydantic's own JSON is tried first, then forms that say more (see `value_marks`), and
the first that comes back the same is used. If none does, the value is refused by field name.
Zones, and which fields were set, go beside that JSON as notes (see `value_notes`).
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from types import GenericAlias
from typing import Any, Generic, TypeVar, get_args, get_origin

import msgspec
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import from_json

from tidegate.schemas.declarations.value_comparison import Changed, Comparison
from tidegate.schemas.declarations.value_decimals import with_digits
from tidegate.schemas.declarations.value_defaults import with_defaults
from tidegate.schemas.declarations.value_forms import Forms, Write, is_all_of, valid_json, written
from tidegate.schemas.declarations.value_layout import TypeLayout, with_lists
from tidegate.schemas.declarations.value_marks import BadMark, has_marks, unmarked
from tidegate.schemas.declarations.value_notes import differences, restored
from tidegate.schemas.declarations.value_validators import validator_for
from tidegate.schemas.digits import rounded_in
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import cut
from tidegate.schemas.notes import QUOTED_MARK, Note, split_notes, with_notes

T = TypeVar("T")
_TIME_OF_DAY = re.compile(rb":\d\d:\d\d")


class ValueType(Generic[T]):
    """Its errors are `InvalidInput`, with a text that completes "the payload ...".

    A model's unset fields are left out of its JSON, so that they arrive unset. With `every_field`
    they are written, for readers that do not have the model, and a note says that they were unset.
    """

    def __init__(self, annotation: Any, *, every_field: bool = False) -> None:
        self.annotation, self._every_field = annotation, every_field
        self.name: str = getattr(annotation, "__name__", None) or str(annotation)
        if (get_origin(annotation) or annotation) is Iterator:  # pydantic has no schema for it
            annotation = GenericAlias(Iterable, get_args(annotation) or Any)
        self._adapter: TypeAdapter[T] = TypeAdapter(annotation)

    @cached_property
    def with_every_field(self) -> "ValueType[T]":
        if self.annotation is Any:  # it is always written whole
            return self
        return ValueType(self.annotation, every_field=True)

    @cached_property
    def layout(self) -> TypeLayout:
        """Made at first use, since a model may refer to one that is defined after it."""
        try:
            self._adapter.rebuild()
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise InvalidInput(cut(f"has the incomplete type {self.name}: {cause}")) from None
        return TypeLayout(self._adapter.core_schema)

    @cached_property
    def _forms(self) -> Forms:
        layout = self.layout  # first, as it completes the adapter
        return Forms(self._adapter.serializer, layout, self._every_field)

    @cached_property
    def _validators(self) -> tuple[Any, Any]:
        """The one for stored values, and the one for new input."""
        if not (self.layout.has_iterables or self.layout.reads_clock):
            return self._adapter.validator, self._adapter.validator
        schema = self._adapter.core_schema
        return validator_for(schema, is_new=False), validator_for(schema, is_new=True)

    def load(self, text: bytes, *, is_new: bool = False) -> T:
        """Only new input is held to constraints that depend on the clock."""
        text, notes = split_notes(text)
        return self._noted(self._read(text, is_new), notes)

    def _noted(self, value: T, notes: list[Note]) -> T:
        return restored(value, notes) if notes else value

    def _read(self, text: bytes, is_new: bool = False) -> T:
        validator = self._validators[is_new]
        value: T
        try:
            if text.find(QUOTED_MARK) >= 0 and has_marks(data := from_json(text)):
                # Not strictly: in the parts with no mark, text still stands for dates and the like.
                value = validator.validate_python(unmarked(data, self.layout, is_new), strict=False)
            else:
                value = validator.validate_json(text)
            return value
        except ValidationError as error:
            problem = _problems(error)
        except BadMark as error:
            problem = str(error)
        except (Exception, SystemExit) as error:  # from one of the user's validators
            problem = repr(error)
        raise InvalidInput(cut(f"is not a valid {self.name}: {problem}"))

    def dump(self, value: object) -> bytes:
        """JSON that `load` always reads as this value."""
        return self._write(value, is_input=False)[1]

    def check(self, value: object) -> tuple[T, bytes]:
        """A value of this type, or plain data that stands for one, as both. `accept` takes it."""
        back, text = self._write(value, is_input=True)
        if self.layout.reads_clock:
            self.load(text, is_new=True)
        return back, text

    def accept(self, text: bytes) -> tuple[T, bytes]:
        """Another producer's JSON as a value, and as text that is always read as that value."""
        value = self.load(text, is_new=True)
        if self.layout.has_decimals and rounded_in(text):
            text = self._with_digits(value, text)
            value = self.load(text, is_new=True)
        if not self.layout.varies:
            return value, text
        plain = split_notes(text)[0]
        value, fixed = self._fixed(value, plain)
        return value, text if fixed is plain else self._annotated(value, fixed)

    def _with_digits(self, value: T, text: bytes) -> bytes:
        plain, notes = split_notes(text)
        try:
            exact = with_digits(plain, value, self.layout, self._read)
        except Changed as error:
            raise self._refusal(error) from None
        return text if exact is plain else with_notes(exact, notes)

    def completed(self, value: T, text: bytes) -> bytes:
        """The `text` that was read as `value`, with its defaults, if that reads the same."""
        text = split_notes(text)[0]
        with suppress(Exception):
            filled = with_defaults(text, value, self.layout, fixed_too=True)
            self._compare(value, filled, self._read(filled), is_input=False)
            return filled
        return text

    @cached_property
    def json_schema(self) -> dict[str, Any] | None:
        try:
            return self._adapter.json_schema()
        except Exception:  # not every type has one
            return None

    @cached_property
    def shape(self) -> str:
        """Changes when what validates may have changed."""
        try:
            schema = msgspec.json.encode(self._adapter.json_schema(), order="sorted")
        except Exception:  # not every type has a JSON schema
            schema = self.name.encode()
        return blake2b(schema, digest_size=4).hexdigest()

    def _write(self, value: object, is_input: bool) -> tuple[T, bytes]:
        if (text := self._forms.unchecked(value)) is not None:
            if self._forms.is_surely_valid(value, text):
                return value, with_notes(text, self._unset_of(value))  # type: ignore[return-value]
            try:
                notes = self._unset_of(value)
                return self._noted(self._read(text), notes), with_notes(text, notes)
            except InvalidInput:  # it breaks a constraint, or has a default that is not valid
                pass
        if self.layout.has_iterables:
            value = written(value, with_lists)
        elif isinstance(value, Iterator):
            value = written(value, list)
        back, text = self._checked(value, is_input)
        if self.annotation is Any or not (self._writes_unset or _TIME_OF_DAY.search(text)):
            return back, text
        notes = differences(value, back, self.layout)
        back = self._noted(back, notes)
        # Then `back` may be from a reading before the factories' defaults were written.
        return back, self._annotated(back, text) if self.layout.varies else with_notes(text, notes)

    def _annotated(self, value: T, text: bytes) -> bytes:
        return with_notes(text, differences(value, self._read(text), self.layout))

    @cached_property
    def _writes_unset(self) -> bool:
        layout = self.layout
        return layout.writes_unset or bool(layout.omissible)

    def _unset_of(self, value: object) -> list[Note]:
        """Of a value of a simple type, which holds no time and no other model."""
        if not isinstance(value, BaseModel) or len(value.model_fields_set) == len(vars(value)):
            return []
        left_out = () if self._every_field else [it.name for it in self.layout.unset_in(value)]
        unset = vars(value).keys() - value.model_fields_set - {*left_out}
        return [Note(unset=tuple(sorted(unset)))] if unset else []

    def _checked(self, value: object, is_input: bool, fix: bool = True) -> tuple[T, bytes]:
        if self.annotation is Any:
            text = self._forms.untyped(value)
            return self._read(text), text
        refusals = []
        for forms in self._forms.candidates(value):
            try:
                comparison, back, text = self._best(forms, value, is_input)
            except InvalidInput as error:
                refusals.append(error)
                continue
            if fix and comparison.met_input and self.layout.varies:
                return self._fixed(back, text)
            return back, text
        raise refusals[0]

    def _best(
        self, forms: Iterable[Write], value: object, is_input: bool
    ) -> tuple[Comparison, T, bytes]:
        """The first form that comes back the same or, failing that, with fewest conversions."""
        best: tuple[Comparison, T, bytes] | None = None
        changed = invalid = None
        tried: set[bytes] = set()
        for write in forms:
            try:
                if (text := valid_json(written(value, write))) in tried:
                    continue
                tried.add(text)
                back = self._read(text)
                comparison = self._compare(value, text, back, is_input)
            except InvalidInput as error:
                if not self.layout.typed_dicts and any(is_all_of(it, value) for it in tried):
                    invalid = invalid or error
                    break  # plain data that is not valid: no other form may get it through
                invalid = error
            except Changed as error:
                changed = self._refusal(error)
            else:
                if best is None or comparison.conversions < best[0].conversions:
                    best = comparison, back, text
                if not comparison.conversions:
                    break
        if best is None:
            refusal = changed or invalid
            assert refusal is not None
            raise refusal
        return best

    def _compare(self, value: object, text: bytes, back: T, is_input: bool) -> Comparison:
        layout = self.layout
        comparison = Comparison(layout)
        try:
            if layout.equality_tells and value == back:
                return comparison
            if is_input and not (layout.members or layout.typed_dicts) and is_all_of(text, value):
                comparison.met_input = True
                return comparison
        except Exception:  # as an array's `==` may
            pass
        try:
            comparison.check(value, back, (), is_input)
        except Changed:
            raise
        except Exception as error:
            raise Changed((), f"cannot be compared ({type(error).__name__})") from None
        return comparison

    def _fixed(self, value: T, text: bytes) -> tuple[T, bytes]:
        """`value` was read from `text`. Gives text from which no reading makes anything anew."""
        filled = text
        with suppress(Exception):  # a default that cannot be written is named below
            filled = with_defaults(text, value, self.layout, fixed_too=False)
        with suppress(InvalidInput, Changed):
            self._compare(value, filled, self._read(filled), is_input=False)
            return value, filled
        with suppress(InvalidInput):  # a validator made something, or moved it
            return value, self._checked(value, is_input=False, fix=False)[1]
        try:  # a validator changes the default that was added: it does so once, and always
            value = self._read(filled)
            self._compare(value, filled, self._read(filled), is_input=False)
        except Changed as error:
            raise self._refusal(error) from None
        return value, filled

    def _refusal(self, change: Changed) -> InvalidInput:
        return InvalidInput(cut(f"cannot be kept as {self.name}: {change}"))


def _problems(error: ValidationError) -> str:
    """Without the input, which may be secret."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"]]))
        for each in error.errors(include_input=False, include_url=False)[:10]
    )


ANY: ValueType[Any] = ValueType(Any)
