"""What stays readable in an app that encrypts, and what the key's holder is shown."""

import json

import msgspec
import pytest

from tidegate import (
    App,
    Batch,
    Concurrency,
    FailureReport,
    InvalidStep,
    NotAdmitted,
    Retry,
    RunFailed,
    StepExhausted,
)
from tidegate.cli.wording import error_text
from tidegate.console.values import brief, described
from tidegate.dead_letters.retrying import Retrier
from tidegate.interface.handles import output_of
from tidegate.interface.publishing import Composer
from tidegate.interface.sealed_inputs import seal_input
from tidegate.schemas.codecs import Codec
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.records import ControlRecord, ErrorInfo
from tidegate.schemas.sealing import Sealer, is_secret, new_key

KEY, CARD = new_key(), "4111-1111"
SEALER = Sealer([KEY])


def sealed(value, sealer=SEALER):
    return json.loads(sealer.seal(json.dumps(value).encode()))


def make_app(keys=(KEY,), encrypt=True):
    app = App("t", encryption_keys=list(keys))
    app.event("paid", str)
    app.event("news", str)

    @app.workflow(encrypt=encrypt, signals={"go": str}, on="paid", on_failure="handler")
    async def charge(ctx, card: str) -> str:
        try:
            await ctx.step("parse", int, card, retry=Retry(max_attempts=1))
        except StepExhausted as error:
            await ctx.sleep("pause", "1h")
            raise ValueError(f"{error.error_message} {'語' * 2000}") from None
        return await ctx.wait_for_signal("go")

    @app.workflow
    async def handler(ctx, report: FailureReport) -> str:
        return report.error_message

    @app.workflow(signals={"go": str})
    async def reader(ctx) -> list[str]:
        news = await ctx.wait_for_event("news")
        await ctx.emit("again", "news", "more")
        return [news, await ctx.wait_for_signal("go")]

    app.external("mail", str, on="news")
    app.external("receipt", str, on="paid")
    return app


def run_id(sim, workflow):
    return next(each.run_id for each in sim.admissions() if each.workflow == workflow)


def test_an_error_is_sealed_on_the_topics_and_plain_wherever_the_key_is(simulate):
    sim = simulate(make_app())
    handle = sim.start("charge", CARD)
    sim.advance("30m")
    sim.kill_worker()
    sim.start_worker()
    with pytest.raises(RunFailed) as failure:
        handle.result()
    message = failure.value.error_message
    assert message.startswith(f"invalid literal for int() with base 10: '{CARD}' 語")
    assert len(message) == 1024
    failed, handled = sim.outcomes()
    assert (failed.error, handled.output) == (ErrorInfo("ValueError", message), message)
    found = sim.describe(handle).result
    assert found["error"]["message"] == message and CARD in found["steps"][0]["error"]["message"]
    assert sim.list("runs", workflow="charge").result["items"][0]["error"]["message"] == message
    assert CARD not in repr(sim.records())


def test_without_the_key_an_error_has_only_its_type(simulate):
    sim = simulate(make_app())
    handle = sim.start("charge", CARD)
    sim.run_until_idle()
    sim.describe(handle)
    found = sim.records("replies")[-1].result
    with pytest.raises(RunFailed, match=r"ValueError: \(encrypted\)$"):
        output_of(make_app(keys=()).catalog, "charge", found["outcome"])
    assert "$sealed" not in repr(described(found))
    assert (
        brief({"error": found["error"]}) == error_text(found["error"]) == "ValueError: (encrypted)"
    )


def test_an_undo_in_doubt_quotes_its_steps_error_in_plain_text(simulate):
    app = make_app()

    async def unwritable(card: str) -> dict[str, int]:
        return {card: card}

    @app.workflow(encrypt=True)
    async def saga(ctx, card: str) -> None:
        try:
            await ctx.step("hold", unwritable, card, undo=print)
        except InvalidStep:
            await ctx.sleep("leave memory", "1h")
            raise

    sim = simulate(app)
    handle = sim.start(saga, CARD)
    sim.advance("2h")
    message = sim.describe(handle).result["error"]["message"]
    assert "has no result to undo" in message and CARD in message
    assert CARD not in repr(sim.records())


def test_a_run_goes_on_from_an_error_that_was_stored_readable(simulate):
    sim = simulate(make_app(encrypt=False))
    handle = sim.start("charge", CARD)
    sim.advance("30m")
    assert CARD in repr(sim.records("ledger"))
    sim.deploy(make_app())
    with pytest.raises(RunFailed, match=CARD):
        handle.result()
    assert CARD not in repr(sim.records("outcomes"))


def test_work_that_meets_no_secret_stays_readable(simulate):
    sim = simulate(make_app())
    handle = sim.start("reader")
    sim.emit("news", "rain")
    sim.send("events", {"name": "news", "payload": "sun"})
    sim.signal(run_id(sim, "reader"), "go", "now")
    assert handle.result() == sim.records("outcomes")[0].output == ["rain", "now"]
    mails = [each for each in sim.admissions() if each.workflow == "mail"]
    assert [each.payload for each in mails] == ["rain", "more", "sun"]
    sim.finish(mails[0].run_id, "failed", output="wet", error="soaked")
    outcome = sim.records("outcomes")[-1]
    assert (outcome.output, outcome.error.message) == ("wet", "soaked")


def test_an_event_for_an_encrypted_workflow_is_secret_only_if_it_came_sealed(simulate):
    sim = simulate(make_app())
    sim.emit("paid", CARD)
    sim.send("events", {"name": "paid", "payload": "cash"})
    secret, plain = (each.payload for each in sim.admissions() if each.workflow == "receipt")
    assert (list(secret), plain) == (["$sealed"], "cash")


def test_a_client_without_a_key_refuses_only_what_it_would_have_to_seal(simulate):
    sim, catalog = simulate(make_app()), make_app(keys=()).catalog
    sim.emit("paid", "1")
    sim.emit("news", "rain")
    value, composer = msgspec.Raw(b'"x"'), Composer(catalog)

    def control(op, **fields):
        seal_input(catalog, record := ControlRecord(op, name="go", **fields))
        return record

    for refused in (
        lambda: composer.start("charge", CARD),
        lambda: composer.event("paid", CARD),
        lambda: composer.event("news", "rain"),
        lambda: control("signal", workflow="charge", payload=value),
        lambda: control("update", run_id=run_id(sim, "charge"), payload=value),
        lambda: control("finish", run_id=run_id(sim, "receipt"), output=value),
        lambda: control("finish", run_id=run_id(sim, "receipt"), error=ErrorInfo("E", "x")),
    ):
        with pytest.raises(ConfigError, match="nothing was sent; set TIDEGATE_ENCRYPTION_KEYS"):
            refused()
    assert bytes(composer.start("mail", "x")[1].payload) == b'"x"'
    assert control("signal", workflow="reader", payload=value).payload == value
    assert control("finish", run_id=run_id(sim, "mail"), output=value).output == value
    control("finish", run_id=run_id(sim, "receipt"), status="succeeded")


@pytest.mark.parametrize("seals", [False, True])
def test_another_producers_finish_is_sealed_once(simulate, seals):
    sim = simulate(make_app())
    sim.send("starts", {"workflow": "receipt", "payload": sealed(CARD)})
    long = CARD * 2000
    message = SEALER.seal(json.dumps(long).encode()).decode() if seals else long
    finish = {"op": "finish", "run_id": run_id(sim, "receipt"), "status": "failed"}
    finish |= {"output": sealed(CARD) if seals else CARD, "error": {"message": message}}
    sim.send("controls", finish)
    [outcome] = sim.outcomes()
    assert (outcome.output, outcome.error.message) == (CARD, long[:1024])
    assert CARD not in repr(sim.records())


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"output": sealed(1, Sealer([new_key()]))}, "does not have"),
        ({"error": {"message": Sealer([new_key()]).seal_message("no")}}, "does not have"),
        ({"output": json.loads(SEALER.seal(b"{no"))}, "the encrypted output is not JSON"),
        ({"output": {"$sealed": "x"}}, "damaged"),
    ],
)
def test_a_finish_that_cannot_be_opened_is_rejected_readably(simulate, fields, reason):
    sim = simulate(make_app())
    sim.start("receipt", "x")
    finish = {"op": "finish", "id": "f", "run_id": run_id(sim, "receipt"), "status": "failed"}
    sim.send("controls", finish | fields)
    [reply] = sim.records("replies")
    assert reply.status == "rejected" and reason in reply.reason


def test_the_largest_payload_may_be_sent_sealed(simulate):
    sim, text = simulate(make_app()), "x" * (512 * 1024 - 2)
    handle = sim.start("charge", "1")
    assert sim.signal(handle, "go", text).status == "confirmed"
    assert handle.result() == text


def test_an_executors_batch_holds_a_sealed_item_only_if_its_id_says_so(simulate):
    app = make_app()
    app.external("bulk", str, batch=Batch(10, "1m"))
    sim = simulate(app)
    for payload in ("a", sealed(CARD), "b"):
        sim.send("starts", {"workflow": "bulk", "payload": payload})
    sim.advance("1m")
    shapes = [(len(it.payload["items"]), it.run_id.endswith("x")) for it in sim.admissions()]
    assert shapes == [(1, False), (2, True)]


class Cluster:
    codec = Codec("t", "json")


@pytest.mark.parametrize("secret", [False, True])
def test_a_dead_letter_is_retried_as_secret_as_it_came(simulate, secret):
    def declare(key):
        app = make_app()
        app.external("keyed", str, on="news", concurrency=Concurrency(1, key=key))
        return app

    sim = simulate(declare(int))
    sim.send("events", {"name": "news", "payload": sealed(CARD) if secret else CARD})
    [letter] = sim.records("dead-letters")
    assert (CARD in repr(sim.records())) is not secret
    [receipt] = [each for each in sim.receipts() if each.status == "rejected"]
    with pytest.raises(NotAdmitted, match=CARD):
        sim.handle("keyed", receipt.start_id).result()
    [(_, record)] = Retrier(declare(len).catalog, Cluster()).records_for(letter)
    assert is_secret(bytes(record.payload)) is secret
    assert json.loads(SEALER.open(bytes(record.payload))) == CARD
