"""Whatever our decoders are given, they return a sound value or refuse it with our own error."""

import json
from contextlib import suppress
from datetime import UTC, timedelta, timezone

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.sample import Sample
from tidegate.files.json_lines import read_json_lines
from tidegate.files.properties import read_properties
from tidegate.files.text import UnreadableFile
from tidegate.schemas import keys, limits
from tidegate.schemas.asks import load_asks
from tidegate.schemas.durations import duration_ms, duration_text, instant_ms, to_datetime
from tidegate.schemas.effects import load_commands
from tidegate.schemas.errors import FormatError, InvalidInput
from tidegate.schemas.key_values import key_text
from tidegate.schemas.records import StartRecord
from tidegate.schemas.sealing import MissingKey, Sealer, new_key
from tidegate.schemas.stored import FORMAT, NewerFormat, dump
from tidegate.schemas.trace_context import adopt_headers, carrier_in
from tidegate.topology.engine.transaction import open_envelope
from tidegate.topology.kafka.layouts import parse_layout

fuzz = settings(max_examples=100, deadline=None)


def glued(*pieces):
    """Text from the pieces that a parser cares about, among others."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=12).map("".join)


@st.composite
def damaged(draw, originals):
    data = draw(st.sampled_from(originals))
    nasty = [b"\xdd\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff", b"\x91" * 5000, b"\xd6\xff", b"\xc0"]
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        added = draw(st.binary(max_size=3) | st.sampled_from(nasty))
        data = data[:at] + added + data[at + draw(st.integers(0, 3)) :]
    return data


NUMBERS = st.integers() | st.floats() | st.sampled_from([10**400, -(10**400), True])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text()
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@fuzz
@given(NUMBERS | st.timedeltas() | glued("1", "9" * 99, ".", "h", "ms", " ", "-", "e", "inf", ","))
def test_a_duration_is_in_range_and_survives_its_short_spelling(value):
    with suppress(InvalidInput):
        ms = duration_ms(value)
        assert 0 <= ms <= limits.LATEST_MS
        assert duration_ms(duration_text(ms)) == ms


@pytest.mark.parametrize("read", [duration_ms, instant_ms])
def test_a_number_too_long_to_print_is_refused(read):
    with pytest.raises(InvalidInput, match="that number is not"):
        read(-(10**5000))


ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=23)), timezone(timedelta(hours=-23))])
MOMENTS = st.datetimes(timezones=ZONES)


@fuzz
@given(
    NUMBERS
    | MOMENTS
    | MOMENTS.map(str)
    | glued("2030-01-31", "0001-01-01", "9999-12-31", "T", "23:59:60", "+23:59", "Z", "9" * 400)
)
def test_an_instant_is_in_range_and_survives_rfc_3339(value):
    try:
        ms = instant_ms(value)
    except InvalidInput:
        return
    assert 0 <= ms <= limits.LATEST_MS
    assert instant_ms(to_datetime(ms).isoformat()) == ms


@fuzz
@given(JSON | NUMBERS | st.dates() | st.binary() | st.lists(glued("\ud800", "\0", "\x1f", "[")))
def test_a_key_is_bounded_and_can_be_read_from_its_bucket(value):
    try:
        text = key_text(value)
    except InvalidInput:
        return
    assert len(text.encode()) <= limits.KEY_BYTES and "\0" not in text
    address = keys.bucket("concurrency/w", text)
    assert (keys.control_of(address), keys.key_of(address)) == ("concurrency/w", text)


PARTS = st.lists(st.text('a[]",\\\0', max_size=3), min_size=1, max_size=3)


@fuzz
@given(PARTS, PARTS)
def test_different_parts_never_make_the_same_key(these, those):
    assert (key_text(these) == key_text(those)) == (these == those)
    assert key_text(key_text([*these, "a"])) != key_text([*these, "a"])


@fuzz
@given(JSON, st.integers(60, 68))
def test_depth_is_counted_right_whatever_strings_hold(value, wrappers):
    def depth(value):
        inner = list(value.values()) if isinstance(value, dict) else value
        return 1 + max(map(depth, inner), default=0) if isinstance(inner, list) else 0

    text = b"[" * wrappers + json.dumps([value, '"[{\\']).encode() + b"]" * wrappers
    if wrappers + 1 + depth(value) <= limits.DEPTH:
        limits.check_json("payload", text)
    else:
        with pytest.raises(InvalidInput, match="nested deeper"):
            limits.check_json("payload", text)


SAMPLE = Sample(FORMAT)
ENVELOPES = [each.value for each in SAMPLE.records("commands", "asks")]


@settings(fuzz, max_examples=300)
@given(damaged(ENVELOPES), st.sampled_from([load_commands, load_asks]))
def test_a_damaged_envelope_is_skipped_or_gives_what_can_be_stored_again(data, load):
    with suppress(NewerFormat):
        if (opened := open_envelope(load, data)) is not None:
            assert dump(load(dump(opened))) == dump(opened)


@fuzz
@given(damaged([each.value for each in SAMPLE.records("meta")]))
def test_a_damaged_layout_is_refused_by_its_topics_name(data):
    try:
        assert parse_layout(data, "app.meta").format <= FORMAT
    except FormatError as error:
        assert "app.meta" in str(error)


SEALER = Sealer([new_key()])


@fuzz
@given(damaged([SEALER.seal(b'"secret"')]))
def test_damaged_sealed_data_never_opens_as_something_else(data):
    with suppress(InvalidInput, MissingKey):
        assert SEALER.open(data) in (data, b'"secret"')


PARENT = b"00-" + b"a" * 32 + b"-" + b"b" * 16 + b"-01"
HEADERS = st.tuples(st.sampled_from(["traceparent", "tracestate"]), st.none() | damaged([PARENT]))


@fuzz
@given(JSON, st.lists(HEADERS, max_size=3))
def test_any_trace_headers_leave_a_context_that_is_json(context, headers):
    start = StartRecord("w", context=msgspec.Raw(msgspec.json.encode(context)))
    adopt_headers(start, headers)
    json.loads(bytes(start.context))
    assert all(isinstance(each, str) for each in carrier_in(bytes(start.context)).values())


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed") / "file"


def saved(text):
    encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
    whole = st.builds(lambda it, encoding: it.encode(encoding, "surrogatepass"), text, encodings)
    return whole | whole.map(lambda data: data[:-1]) | st.binary(max_size=20)


@settings(fuzz, max_examples=300)
@given(
    saved(glued(*'{}[]",:\n\r\\', '{"a":1}', "NaN", "1e999", "9" * 5000, "[" * 5000, '"\\ud800"'))
)
def test_any_file_gives_json_values_in_order_or_names_itself(path, data):
    path.write_bytes(data)
    try:
        lines = [line for line, _ in read_json_lines(path)]
    except UnreadableFile as error:
        assert str(path) in str(error)
    else:
        assert lines == sorted(lines)


@fuzz
@given(st.lists(st.dictionaries(st.text(), JSON, max_size=3)), st.data())
def test_json_values_come_back_however_they_are_laid_out(path, values, data):
    indent, as_array = data.draw(st.sampled_from([None, 0, 2])), data.draw(st.booleans())
    texts = [
        json.dumps(it, indent=indent, ensure_ascii=False)
        for it in ([values] if as_array else values)
    ]
    path.write_bytes("\r\n".join(texts).encode())
    assert [value for _, value in read_json_lines(path)] == values


JAVA = ("sasl.jaas.config=", "ScramLoginModule required ", 'username="', "ssl.keystore.location=")


@settings(fuzz, max_examples=300)
@given(saved(glued(*"=:#\\\n\"'[]; ", "sasl.password=", "\\u12", "ssl.keystore.type=", *JAVA)))
def test_any_file_gives_properties_or_names_itself(path, data):
    path.write_bytes(data)
    try:
        found = read_properties(path)
    except UnreadableFile as error:
        assert str(path) in str(error)
    else:
        assert all(name and isinstance(value.encode(), bytes) for name, value in found.items())
