"""One run for each key: starts that bring a signal, and requests for a singleton's holder."""

import asyncio
import json
import random
import re
from contextlib import suppress

import pytest
from pydantic import BaseModel

from tests.runs.support import Killer, Link, failure, ledger, state
from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    InvalidInput,
    RateLimit,
    Simulation,
    Singleton,
    Start,
    WaitTimeout,
)
from tidegate.processors.starts import posts
from tidegate.schemas import commands as c
from tidegate.schemas.sealing import new_key

BY_KEY = Singleton("skip", key="key")


class Cart(BaseModel):
    key: str = "k"
    other: str = ""
    naps: int = 0  # minutes, before it reads anything
    fails: bool = False


def declare(app, handled, most=99, **options):
    """An entity that reads `most` messages, or until none has come for a minute."""

    async def handle(n):
        handled.append(n)

    @app.workflow(signals={"add": int, "other": int}, **{"singleton": BY_KEY, **options})
    async def cart(ctx, given: Cart) -> list[int]:
        if given.naps:
            await ctx.sleep("nap", 60 * given.naps)
        if given.fails and ctx.generation == 1:
            raise ValueError("down")
        got = []
        with suppress(WaitTimeout):
            while len(got) < most:
                got.append(await ctx.wait_for_signal("add", timeout="1m"))
                await ctx.step(f"handle {len(got)}", handle, got[-1])
        return got

    return cart


def send(sim, *numbers, payload=None, **options):
    return [sim.start("cart", payload or Cart(), signal=("add", n), **options) for n in numbers]


def statuses(sim):
    return [it.status for it in sim.receipts()]


def letters(sim):
    return [json.loads(it.value) for it in sim.records("dead-letters")]


def kept(sim):
    """All rows of all tables, as text."""
    sim._engine.node.flush()
    tables = [it for each in sim._engine.node.partitions for it in each.turn.tables().values()]
    return repr([table.scan("", 10**4) for table in tables])


@pytest.fixture
def handled():
    return []


@pytest.fixture
def simulate(simulate):
    """Also checks that no start is still kept for a post, once all runs have ended."""
    made = []
    yield lambda app: made.append(simulate(app)) or made[-1]
    for sim in made:
        sim._engine.node.flush()
        if len(sim.outcomes()) == len(sim.admissions()):
            assert not any(it.turn.bulk.scan("", 1) for it in sim._engine.node.partitions)


def test_the_first_start_runs_and_the_others_signals_go_to_it(app, simulate, handled):
    declare(app, handled)
    sim = simulate(app)
    handles = send(sim, 1, 2, 3) + send(sim, 4, payload=Cart(key="another"))
    assert [it.result() for it in handles] == [[1, 2, 3]] * 3 + [[4]]
    assert statuses(sim) == ["admitted", "skipped", "skipped", "admitted"]


@pytest.mark.parametrize("singleton", [None, Singleton("cancel", key="key")])
def test_with_no_skip_the_signal_is_for_the_starts_own_run(app, simulate, handled, singleton):
    declare(app, handled, singleton=singleton)
    sim = simulate(app)
    send(sim, 1, payload=Cart(naps=5, fails=True))
    (second,) = send(sim, 2, delay=10)
    sim.signal(second, "add", 3)
    sim.run_until_idle()
    assert handled == [2, 3] and len(sim.admissions()) == 2
    assert len(ledger(sim, "signal_unread")) == 1 and not letters(sim)


@pytest.mark.parametrize("repeat", [{"id": "same"}, {}], ids=["id", "idempotency key"])
def test_a_repeat_delivers_nothing(app, simulate, handled, repeat):
    declare(app, handled, most=1, idempotency_key=None if repeat else "other")
    sim = simulate(app)
    send(sim, 1, payload=Cart(naps=1, other="first"))
    for _ in range(3):  # while it is held, after it was sent again, and after that run
        send(sim, 2, payload=Cart(other="second"), **repeat)
        sim.advance("10m")
    assert handled == [1, 2]


ENDINGS = {
    "cancel": lambda sim, holder: sim.cancel(holder),
    "terminate": lambda sim, holder: sim.terminate(holder),
    "cancel_on": lambda sim, holder: sim.emit("close", Cart()),
    "by key": lambda sim, holder: sim.cancel("cart", singleton_key="k"),
    "by itself": lambda sim, holder: sim.advance("5m"),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("holder", ["sleeps", "fails", "times out", "waits", "expires"])
def test_however_a_holder_ends_its_unread_messages_come_first_and_in_order(
    app, simulate, handled, ending, holder
):
    options = {
        "times out": {"finish_timeout": "5m"},
        "expires": {"start_timeout": "5m"},
    }.get(holder, {})
    slot = Concurrency(1, pool="slot")
    close = app.event("close", Cart, key="key")
    declare(app, handled, cancel_on=CancelOn(close, key="key"), concurrency=slot, **options)
    blocker = app.external("blocker", None, concurrency=slot)
    sim = simulate(app)
    blocking = sim.start(blocker) if holder in ("waits", "expires") else None
    first = sim.start("cart", Cart(naps=5 if holder == "fails" else 6, fails=holder == "fails"))
    send(sim, 1, 2, 3)
    ENDINGS[ending](sim, first)
    send(sim, 4)
    if blocking:
        sim.terminate(blocking)
    sim.run_until_idle()
    assert handled == [1, 2, 3, 4] and not ledger(sim, "signal_unread")


def test_a_start_that_is_sent_again_has_its_own_id_and_all_else_of_the_first(
    app, simulate, handled
):
    declare(app, handled, most=1, rate_limit=RateLimit(2, "1h"))
    sim = simulate(app)
    sim.start("cart", Cart(naps=1), signal=("add", 1), tenant="acme")
    send(sim, 2, payload=Cart(other="mine"), id="x" * 1024, tenant="acme", context={"a": 1})
    sim.run_until_idle()
    (note,), again = ledger(sim, "sent_again"), sim.admissions()[1]
    assert (note.subject, note.detail["start_id"]) == ("x" * 1024, again.start_id)
    assert (again.payload["other"], again.tenant, again.context) == ("mine", "acme", {"a": 1})
    assert sim.handle("cart", again.start_id).result() == [2]


def test_max_waiting_does_not_drop_a_message_that_was_accepted(app, simulate, handled):
    declare(app, handled, most=1, concurrency=Concurrency(1, max_waiting=1))
    sim = simulate(app)
    send(sim, 1, 2, payload=Cart(naps=1))
    send(sim, 3, payload=Cart(key="waits", naps=1))
    sim.set_limit("concurrency/cart()", 0, duration="1h")
    sim.advance("2h")
    assert handled == [1, 3, 2]


@pytest.mark.parametrize("fails", [False, True])
def test_a_body_that_reads_nothing_makes_each_message_a_dead_letter(app, simulate, handled, fails):
    declare(app, handled, most=0, idempotency_key="other")
    sim = simulate(app)
    for n in range(5):
        send(sim, n, payload=Cart(naps=1, fails=fails, other=str(n)))
    sim.run_until_idle()
    assert [it["signal"] for it in letters(sim)] == [
        {"name": "add", "payload": n} for n in range(5)
    ]
    assert len(sim.admissions()) == len(ledger(sim, "signal_unread")) == 5
    declare(mended := App("runs"), handled, idempotency_key="other")
    sim.deploy(mended)
    for letter in letters(sim):
        sim.send("starts", letter | {"payload": letter["payload"] | {"fails": False}}, key="k")
    sim.run_until_idle()
    assert handled == list(range(5))


def test_a_start_that_was_sent_again_and_cannot_run_is_a_dead_letter(app, simulate, handled):
    declare(app, handled)
    sim = simulate(app)
    holder = sim.start("cart", Cart(naps=5))
    send(sim, 1, 2)
    sim.pause("cart")
    sim.cancel(holder)
    sim.advance(1)
    assert sim.cancel("cart", singleton_key="k").status == "confirmed"
    sim.unpause("cart")
    sim.run_until_idle()
    assert handled == [2] and [it["signal"]["payload"] for it in letters(sim)] == [1]


def test_messages_for_a_workflow_that_is_gone_become_dead_letters(app, simulate, handled):
    declare(app, handled)
    sim = simulate(app)
    sim.start("cart", Cart(naps=10**5))
    send(sim, 1, 2, 3)
    (emptied := App("runs")).external("another", None)
    sim.deploy(emptied)
    sim.terminate(sim.admissions()[0].run_id)
    sim.advance("25h")
    assert [it["signal"]["payload"] for it in letters(sim)] == [1, 2, 3]


def test_a_message_that_breaks_its_run_is_not_sent_again(app, simulate):
    @app.workflow(singleton=BY_KEY, signals={"add": int})
    async def cart(ctx, _: Cart) -> float:
        await ctx.sleep("nap", 1)
        return 1 / await ctx.wait_for_signal("add")

    sim = simulate(app)
    send(sim, 0, 0, 2)
    sim.run_until_idle()
    assert [it.output for it in sim.outcomes()] == [None, None, 0.5] and not letters(sim)


def test_messages_of_several_names_go_back_in_one_order_without_plain_signals(app, simulate):
    @app.workflow(singleton=BY_KEY, signals={"add": int, "other": int}, updates={"ask": int})
    async def cart(ctx, given: Cart) -> int:
        await ctx.sleep("nap", 1)
        return await ctx.wait_for_signal(given.other) if given.other else 0

    sim = simulate(app)
    holder = sim.start(cart, Cart())
    for n, name in enumerate(["other", "add", "add", "other"], 1):
        sim.start(cart, Cart(other=name), signal=(name, n))
        sim.signal(holder, name, -1)
    assert sim.update(holder, "ask", 1).status == "rejected"
    sim.run_until_idle()
    assert [it.output for it in sim.outcomes()] == [0, 1, 2, 3, 4]
    assert len(ledger(sim, "signal_unread")) == 4


@pytest.mark.parametrize("continues", [False, True])
def test_a_message_that_only_a_losing_wait_took_is_not_lost_or_read_twice(app, simulate, continues):
    @app.workflow(singleton=BY_KEY, signals={"add": int})
    async def cart(ctx, given: Cart) -> int:
        waiting = asyncio.create_task(ctx.wait_for_signal("add", timeout="1h"))
        if given.fails and ctx.generation == 1:
            await ctx.sleep("nap", 10)
            if continues and ctx.lap == 1:
                await ctx.continue_as_new(Cart(fails=True, naps=1))
            raise ValueError("down")
        return await waiting

    class Racing(Link):
        def report(self, worker, command):
            if isinstance(command, c.Continue | c.Finish) and not sim.outcomes():
                signal = {"name": "add", "payload": len(sim.receipts())}
                record = {"workflow": "cart", "payload": {}, "signal": signal}
                sim._engine.feed("starts", b"k", json.dumps(record).encode())
            super().report(worker, command)

    sim = simulate(app)
    Racing(sim, lambda: 0.3)
    holder = sim.start(cart, Cart(fails=True))
    failure(holder)
    sim.run_until_idle()
    # A second lap has time to read the first message.
    assert [it.output for it in sim.outcomes()] == [None, 2 if continues else 1]
    sim.restart(holder)
    assert continues or failure(holder).error_type == "WaitTimeout"


def test_a_message_that_woke_a_run_which_was_then_cancelled_is_sent_again(app, simulate, handled):
    declare(app, handled)
    sim = simulate(app)
    (holder,) = send(sim, 1)
    sim.advance(10)
    sim.stop_worker()
    send(sim, 2)
    sim.cancel(holder)
    sim.start_worker()
    sim.run_until_idle()
    assert handled == [1, 2]


def test_a_message_that_finds_its_holder_ended_begins_a_run(app, simulate, handled, monkeypatch):
    declare(app, handled)
    sim = simulate(app)
    with monkeypatch.context() as patch:  # as if the key's release were still on its way
        patch.setattr("tidegate.processors.runs.lifecycle.release", lambda *_: None)
        sim.start("cart", Cart()).result()
    send(sim, 1, 2)
    sim.run_until_idle()
    assert handled == [1, 2] and statuses(sim) == ["admitted", "skipped", "admitted", "skipped"]


@pytest.mark.parametrize("given_up", [False, True])
def test_a_restart_that_waits_holds_the_messages(app, simulate, handled, given_up):
    declare(app, handled, concurrency=Concurrency(1))
    sim = simulate(app)
    failure(holder := sim.start("cart", Cart(fails=True)))
    sim.start("cart", Cart(key="another"))
    sim.restart(holder)
    send(sim, 1, 2)
    if given_up:
        sim.cancel("cart", singleton_key="k")
    sim.run_until_idle()
    assert handled == [1, 2] and sim.outcomes()[-1].generation == 2 - given_up


def test_a_backlog_beyond_the_limit_of_an_inbox_is_kept(app, simulate, handled, monkeypatch):
    monkeypatch.setattr("tidegate.processors.requests.ops.INBOX_MESSAGES", 10)
    monkeypatch.setattr(posts, "SHARE", 8)
    declare(app, handled, most=30)
    sim = simulate(app)
    sim.start("cart", Cart(naps=1, fails=True))
    sim.start_many([Start("cart", Cart(), signal=("add", n)) for n in range(70)])
    sim.run_until_idle()
    assert handled == list(range(70)) and len(sim.admissions()) == 4


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [{}, {"singleton": Singleton("skip")}, {"rate_limit": RateLimit(999, "1s", key="other")}],
    ids=["keyed", "keyless", "rate limit at another key"],
)
def test_drawn_traffic_is_handled_once_and_in_order(app, simulate, handled, options, seed):
    dice = random.Random(seed)
    declare(app, handled, most=dice.choice([1, 3, 99]), **options)
    sim = simulate(app)
    Link(sim, lambda: dice.choice([0, 0.3]))
    for n in range(40):
        if dice.random() < 0.2:
            sim.start("cart", Cart(naps=dice.choice([0, 1]), fails=dice.random() < 0.5))
        send(sim, n, id=dice.choice([None, str(n)]))
        sim.advance(dice.choice([0, 0, 0.2, 59.8, 60, 60.3]))
    sim.advance("1h")
    assert handled == list(range(40))


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
@pytest.mark.parametrize("position", range(7))
def test_a_worker_may_die_at_any_point(app, simulate, handled, moment, position):
    declare(app, handled, most=2)
    sim = simulate(app)
    Killer(sim, moment, position)
    send(sim, 1, 2, 3)
    sim.run_until_idle()
    assert [it.output for it in sim.outcomes()] == [[1, 2], [3]]


def test_each_tenant_has_its_own_holder_and_an_erase_leaves_no_message(app, simulate, handled):
    declare(app, handled)
    sim = simulate(app)
    send(sim, 1, 2, payload=Cart(naps=1, other="private"), tenant="acme")
    send(sim, 3, 4, payload=Cart(naps=1), tenant="zenith")
    assert sim.describe("cart", singleton_key="k").result == {"ambiguous": True}
    assert sim.describe("cart", singleton_key="k", tenant="").status == "not_found"
    assert sim.describe("cart", singleton_key="k", tenant="acme").result["tenant"] == "acme"
    sim.erase("acme")
    assert "private" not in kept(sim)
    assert sim.signal("cart", "add", 5, singleton_key="k").status == "confirmed"
    sim.run_until_idle()
    assert handled == [3, 4, 5] and len(sim.admissions()) == 2 and not letters(sim)


def test_an_encrypted_workflows_messages_are_sealed_wherever_they_lie(simulate):
    app = App("runs", encryption_keys=[new_key()])

    @app.workflow(singleton=BY_KEY, signals={"say": str}, encrypt=True)
    async def cart(ctx, given: Cart) -> int:
        await ctx.sleep("nap", 60)
        return 0 if given.fails else len(await ctx.wait_for_signal("say"))

    sim = simulate(app)
    _, record = sim._composer.start(cart, Cart(), signal=("say", "hunter2"))
    assert b"hunter2" not in bytes(record.signal.payload)
    for payload in ({"fails": True}, {}, {}):
        signal = {"name": "say", "payload": "hunter2"}
        sim.send("starts", {"workflow": "cart", "payload": payload, "signal": signal}, key="k")
    sim.send("starts", {"workflow": "cart", "signal": {"name": "say", "payload": ["hunter2"]}})
    for _ in range(3):
        assert "hunter2" not in kept(sim) + repr(sim.records())
        sim.advance(60)
    assert [sim.handle(cart, it.start_id).result() for it in sim.admissions()] == [0, 7, 7]
    assert len(sim.records("dead-letters")) == 2


@pytest.mark.parametrize(
    ("options", "signal", "words"),
    [
        ({}, ("add", "many"), "signal 'add': payload"),
        ({}, ("drop", 1), r"signal 'drop' is not declared by workflow 'cart' \(add, other\)"),
        ({}, ("add", "x" * 600_000), "signal 'add': payload"),
        ({"debounce": Debounce("1s")}, ("add", 1), "cannot bring a signal, since debounce="),
    ],
    ids=["invalid", "unknown", "large", "debounce"],
)
def test_a_bad_signal_is_refused_to_its_sender(app, simulate, handled, options, signal, words):
    declare(app, handled, **options)
    sim = simulate(app)
    with pytest.raises(InvalidInput, match=words):
        sim.start("cart", Cart(), signal=signal)
    fields = dict(zip(("name", "payload"), signal, strict=True))
    sim.send("starts", {"workflow": "cart", "id": "a", "signal": fields})
    (receipt,) = sim.receipts()
    assert receipt.status == "rejected" and len(letters(sim)) == 1
    assert re.search(words, receipt.reason)


def test_a_batch_and_a_signal_of_the_wrong_form_are_refused(app, simulate):
    @app.workflow(batch=Batch(2, "1s"), signals={"add": int})
    async def cart(ctx, _: list[Cart]): ...

    sim = simulate(app)
    for signal, words in [(("add", 1), "since batch="), ("add", "takes a name and a payload")]:
        with pytest.raises(InvalidInput, match=words):
            sim.start(cart, Cart(), signal=signal)
    sim.send("starts", {"workflow": "cart", "id": "a", "signal": "add"})
    assert "`signal` is wrong" in sim.receipts()[0].reason


def test_a_what_if_takes_messages_for_read(app, handled):
    declare(app, handled)
    with Simulation(app, execute=False, run_for="1m") as sim:
        send(sim, 1, 2, 3)
        sim.run_until_idle()
        assert len(sim.admissions()) == 1 and not letters(sim)


def test_a_singleton_key_names_its_holder_while_there_is_one(app, simulate, handled):
    declare(
        app, handled, singleton=Singleton("skip", key=("key", "naps")), concurrency=Concurrency(1)
    )
    sim = simulate(app)
    running, waiting = sim.start("cart", Cart(key="a")), sim.start("cart", Cart(key="b"))
    for n, key in enumerate("ab"):
        assert sim.signal("cart", "add", n, singleton_key=(key, 0)).status == "confirmed"
    found = sim.describe(workflow="cart", singleton_key=["b", "0"]).result
    assert (found["start_id"], state(sim, waiting)) == (waiting.start_id, "waiting")
    assert (running.result(), waiting.result()) == ([0], [1])
    assert sim.cancel("cart", singleton_key=("a", 0)).status == "not_found"


def test_a_singleton_with_no_key_is_named_by_empty_text(app, simulate, handled):
    declare(app, handled, singleton=Singleton("skip"))
    app.external("plain", None)
    sim = simulate(app)
    handle = sim.start("cart", Cart())
    assert "give empty text" in sim.cancel("cart", singleton_key="k").reason
    assert "has no singleton" in sim.cancel("plain", singleton_key="k").reason
    assert sim.cancel("cart", singleton_key="").status == "confirmed"
    assert state(sim, handle) == "cancelled"


@pytest.mark.parametrize("ending", ["cancel", "terminate", "cancel_on", "by key", "by itself"])
def test_a_holder_that_is_never_admitted_leaves_its_own_message_as_a_dead_letter(
    app, simulate, handled, ending
):
    cancel_on = CancelOn(app.event("close", Cart, key="key"), key="key")
    options = {"concurrency": Concurrency(1), "start_timeout": "5m", "idempotency_key": "other"}
    declare(app, handled, cancel_on=cancel_on, **options)
    sim = simulate(app)
    sim.set_limit("concurrency/cart()", 0)
    holder, *_ = [send(sim, n, payload=Cart(other=str(n)))[0] for n in (1, 2, 3)]
    ENDINGS[ending](sim, holder)
    sim.reset_limit("concurrency/cart()")
    sim.run_until_idle()
    (letter,), (note,) = letters(sim), ledger(sim, "signal_unread")
    assert (handled, letter["signal"]["payload"], note.subject) == ([2, 3], 1, holder.start_id)
    sim.send("starts", letter, key="k")
    sim.run_until_idle()
    assert handled == [2, 3, 1]


def test_an_erase_frees_the_idempotency_key_of_a_holder_that_waits(app, simulate, handled):
    declare(app, handled, concurrency=Concurrency(1), idempotency_key="other")
    sim = simulate(app)
    sim.set_limit("concurrency/cart()", 0)
    send(sim, 1, tenant="acme")
    sim.erase("acme")
    sim.reset_limit("concurrency/cart()")
    send(sim, 2, tenant="acme")
    sim.run_until_idle()
    assert handled == [2]


@pytest.mark.parametrize("singleton", [BY_KEY, None])
def test_the_signal_of_a_start_that_is_cancelled_early_is_accounted_for(
    app, simulate, handled, singleton
):
    declare(app, handled, singleton=singleton)
    sim = simulate(app)
    sim.cancel(*send(sim, 1, delay="1h"))
    assert (len(ledger(sim, "signal_unread")), len(letters(sim))) == (1, singleton is not None)


@pytest.mark.parametrize("plain", [False, True])
def test_a_run_that_has_read_another_message_sends_its_own_again(app, simulate, plain):
    @app.workflow(singleton=BY_KEY, signals={"add": int, "other": int})
    async def cart(ctx, _: Cart) -> int:
        with suppress(WaitTimeout):
            return await ctx.wait_for_signal("other", timeout="1m")
        return await ctx.wait_for_signal("add")

    sim = simulate(app)
    (holder,) = send(sim, 1)
    sim.signal(holder, "other", 2) if plain else sim.start(cart, Cart(), signal=("other", 2))
    sim.run_until_idle()
    assert [it.output for it in sim.outcomes()] == [2, 1] and not letters(sim)


@pytest.mark.parametrize(("key", "runs"), [(None, ["deaf"] * 3), ("other", ["deaf", "2"])])
def test_a_message_that_no_run_reads_is_a_dead_letter_and_runs_no_idempotency_key_twice(
    app, simulate, handled, key, runs
):
    declare(app, handled, most=1, idempotency_key=key)
    sim = simulate(app)
    sim.start("cart", Cart(naps=1, other="deaf"), signal=("other", 0))
    for n in (1, 2):
        send(sim, n, payload=Cart(other=str(n)))
    sim.run_until_idle()
    (letter,) = letters(sim)
    assert (handled, letter["signal"]["name"]) == ([1, 2], "other")
    assert [it.payload["other"] for it in sim.admissions()] == runs
    sim.send("starts", letter, key="k")
    assert statuses(sim)[-1] == "admitted"
