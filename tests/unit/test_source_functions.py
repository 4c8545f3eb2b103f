import asyncio
import itertools
import sys

import pytest

from tidegate import App, Concurrency, Event, Start, Unavailable
from tidegate.edge.reader import Message
from tidegate.schemas.sealing import Sealer, new_key
from tidegate.schemas.seals import is_sealed
from tidegate.sources.converting import Converter

MESSAGE = Message("orders", 3, 41, b"k", b"secret", [], 1000)


def convert(fn, message=MESSAGE, name="orders", keys=()):
    app = App("shop", encryption_keys=keys)
    app.event("seen", dict)
    app.external("ship", dict, concurrency=Concurrency(limit=1, key="to"), encrypt=bool(keys))
    app.source("orders", name=name)(fn)
    return asyncio.run(Converter(app.catalog, app.catalog.sources[0]).convert(message))


def test_a_start_may_bring_a_signal():
    app = App("shop")

    @app.workflow(signals={"add": int})
    async def cart(ctx): ...

    app.source("orders")(lambda record: Start(cart, signal=("add", record.offset)))
    (start,) = asyncio.run(Converter(app.catalog, app.catalog.sources[0]).convert(MESSAGE))
    assert (start.record.signal.name, bytes(start.record.signal.payload)) == ("add", b"41")


ITEMS = [Start("ship", {"to": "a"}, delay="1s", tenant="t"), Event("seen", {})]


def generator(record):
    yield from ITEMS


async def async_generator(record):
    for item in ITEMS:
        yield item


async def coroutine(record):
    return ITEMS


@pytest.mark.parametrize("fn", [generator, async_generator, coroutine, lambda record: ITEMS])
def test_any_kind_of_function_gives_the_same_records_with_the_same_ids(fn):
    start, event = convert(fn)
    assert (start.topic, start.key, event.topic) == ("starts", "a", "events")
    assert (start.record.delay, start.record.tenant) == ("1000ms", "t")
    # Ids outlive an upgrade: other ones would double whatever is read again.
    assert [start.record.id, event.record.id] == [
        "orders:3:41:cce42343:0",
        "orders:3:41:cce42343:1",
    ]


def test_a_function_may_return_nothing_or_one_item():
    assert convert(lambda record: None) == []
    assert len(convert(lambda record: ITEMS[0])) == 1


def test_another_source_or_a_recreated_topic_has_other_ids():
    others = [{}, {"name": "audit"}, {"message": MESSAGE._replace(timestamp_ms=2000)}]
    assert len({convert(generator, **other)[0].record.id for other in others}) == 3


def half_way(record):
    yield ITEMS[0]
    raise KeyError(record.value.decode())


async def cancelled(record):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (half_way, "KeyError: 'secret'"),
        (cancelled, "CancelledError"),
        (lambda record: sys.exit(1), "SystemExit"),
        (lambda record: [{"to": "a"}], "yield a Start or an Event"),
        (lambda record: [Start("shp", {})], "did you mean 'ship'"),
        (lambda record: [Start("ship", 5)], "payload"),
        (lambda record: [Start("ship", {"to": "x" * 600_000})], "512 KiB"),
        (lambda record: itertools.repeat(ITEMS[1]), "limit of 10,000"),
    ],
)
def test_an_error_makes_the_whole_record_one_dead_letter(fn, reason):
    [letter] = convert(fn)
    assert letter.topic == "dead-letters" and reason in letter.record.reason
    assert (letter.record.id, letter.record.value) == ("orders:3:41:cce42343", b"secret")


def test_a_start_that_a_node_will_reject_is_sent_last():
    good, bad = convert(lambda record: [ITEMS[0], Start("ship", {})])
    assert (good.refused, bad.refused) == (False, True)


def test_an_outage_in_the_function_is_waited_out():
    attempts = itertools.count()

    def flaky(record):
        if next(attempts) < 2:
            raise Unavailable(retry_after="1ms")
        return ITEMS

    assert [each.topic for each in convert(flaky)] == ["starts", "events"]


def test_an_app_that_encrypts_shows_nothing_of_the_record_in_its_dead_letter():
    key = new_key()
    [letter] = convert(half_way, keys=[key])
    assert "secret" not in repr(letter) and "KeyError" in letter.record.reason
    assert Sealer([key]).open(letter.record.value) == b"secret"
    assert "secret" in Sealer([key]).open_message(letter.record.reason)


def test_an_app_that_encrypts_publishes_sealed_payloads():
    key = new_key()
    sent = [bytes(each.record.payload) for each in convert(generator, keys=[key])]
    assert all(map(is_sealed, sent))
    assert list(map(Sealer([key]).open, sent)) == [b'{"to":"a"}', b"{}"]
