"""One line for each record of the public topics, for `tail` and `dev`."""

from collections.abc import Callable
from typing import NamedTuple

import click
from confluent_kafka import Message

from tidegate.cli import wording
from tidegate.cli.terminal import counted, json_text, print_json, printable, shortened
from tidegate.cli.wording import Json
from tidegate.client.cluster import Cluster
from tidegate.interface.handles import opened
from tidegate.schemas.codecs import to_plain
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.sealing import Sealer
from tidegate.schemas.seals import hidden

_VALUE_WIDTH = 100
_COLOURS = {
    "green": ("succeeded", "confirmed"),
    "cyan": ("admitted", "batched"),
    "blue": ("waiting", "queued", "awaiting"),
    "bright_black": ("superseded", "duplicate", "step", "start"),
    "yellow": ("cancelled", "stopping", "skipped", "dropped", "retry", "paused", "evicted"),
    "red": ("failed", "rejected", "expired", "abandoned", "dead letter", "parked", "stalled"),
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words}


class Seen(NamedTuple):
    at_ms: int
    topic: str
    value: Json


class Line(NamedTuple):
    word: str
    workflow: str | None
    text: str


def read(cluster: Cluster, sealer: Sealer, message: Message) -> Seen | None:
    """A record that cannot be read is named on standard error."""
    try:
        value = opened(sealer, to_plain(cluster.decode(message)))
    except (InvalidInput, RecursionError) as error:
        where = f"{message.topic()} [{message.partition()}] at offset {message.offset()}"
        click.echo(printable(f"Passed over {where}: {error}"), err=True)
        return None
    topic = cluster.short(message)
    # A start's own `at` is when it is due. An output's is when it was decided.
    at_ms = message.timestamp()[1] if topic == "starts" else value.get("at", message.timestamp()[1])
    return Seen(at_ms, topic, value)


class Printer:
    def __init__(self, workflows: list[str], as_json: bool) -> None:
        self._width = min(24, max(map(len, workflows), default=0))
        self._as_json = as_json

    def show(self, seen: Seen) -> None:
        if self._as_json:
            return print_json({"t": seen.at_ms / 1000, "topic": seen.topic, "value": seen.value})
        line = _LINES[seen.topic](seen.value)
        columns = [
            click.style(wording.clock(seen.at_ms), dim=True),
            printable(line.workflow or "").ljust(self._width),
            click.style(printable(line.word).ljust(11), fg=_COLOUR_OF.get(line.word), bold=True),
            printable(line.text),
        ]
        click.echo("  ".join(columns))


def _brief(value: object) -> str:
    return shortened(json_text(value), _VALUE_WIDTH)


def _fields(value: Json, *left_out: str) -> str:
    return " ".join(
        f"{name}={_brief(each)}"
        for name, each in value.items()
        if each is not None and name not in left_out
    )


def _run(value: Json) -> str:
    generation = f" (generation {value['generation']})" if value["generation"] > 1 else ""
    return f"run {value['run_id']}{generation}"


def _start(value: Json) -> Line:
    more = _fields(value, "workflow", "id", "payload")
    text = " ".join(filter(None, [value.get("id"), _brief(value.get("payload")), more]))
    return Line("start", value["workflow"], text)


def _event(value: Json) -> Line:
    return Line("event", None, f"{value['name']} {_brief(value.get('payload'))}")


def _control(value: Json) -> Line:
    return Line(
        "request", value.get("workflow"), f"{value['op']} {_fields(value, 'op', 'workflow')}"
    )


def _receipt(value: Json) -> Line:
    text = f"start {value['start_id']}" + (f" of {value['tenant']}" if value.get("tenant") else "")
    if value["status"] == "admitted":
        return Line("admitted", value["workflow"], f"{text} is in run {value['run_id']}")
    if value["instead"]:
        text += f" gives way to {value['instead']}"
    retry = value["retry_after_ms"]
    again = f"; there is room in {wording.span(retry)}" if retry else ""
    return Line(value["status"], value["workflow"], f"{text} ({hidden(value['reason'])}{again})")


def _admission(value: Json) -> Line:
    items = value["payload"].get("items") if isinstance(value["payload"], dict) else None
    starts = counted(value["collapsed"], "start")
    if isinstance(items, list) and "batch" in value["reason"]:
        what = f"a batch of {len(items):,} from {starts}"
    else:
        what = starts if value["collapsed"] > 1 else f"start {value['start_id']}"
    waited = f", after {wording.span(value['waited_ms'])}" if value["waited_ms"] >= 100 else ""
    return Line("admitted", value["workflow"], f"{_run(value)}: {what}{waited}")


def _outcome(value: Json) -> Line:
    detail = wording.error_text(value["error"]) or value["reason"]
    if value["status"] == "succeeded":
        detail = None if value["output"] is None else _brief(value["output"])
    text = f"{_run(value)} after {wording.span(value['at'] - value['admitted_at'])}"
    return Line(value["status"], value["workflow"], f"{text}: {detail}" if detail else text)


def _cancellation(value: Json) -> Line:
    return Line("stopping", None, f"{_run(value)}: {value['reason']}")


def _reply(value: Json) -> Line:
    return Line(value["status"], None, _fields(value, "status", "at"))


def _ledger(value: Json) -> Line:
    detail, subject = value["detail"] or {}, value["subject"]
    if value["type"] == "waiting":
        limit = f", limit {detail['limit']}" if detail.get("limit") is not None else ""
        word = "queued" if detail["control"] in ("concurrency", "throttle") else "waiting"
        where = f"{detail['control']}{wording.at_key(detail.get('key'))}{limit}"
        return Line(word, value["workflow"], f"{subject} for {where}")
    if value["type"] in ("step", "retry"):
        error = wording.error_text(detail.get("error"))
        text = f"run {subject}: {detail['name']}" + (f" ({error})" if error else "")
        return Line(value["type"], value["workflow"], text)
    return Line(value["type"].replace("_", " "), value["workflow"], f"{subject} {_fields(detail)}")


def _dead_letter(value: Json) -> Line:
    return Line("dead letter", None, f"{value['id']}: {hidden(value['reason'])}")


_LINES: dict[str, Callable[[Json], Line]] = {
    "starts": _start,
    "events": _event,
    "controls": _control,
    "receipts": _receipt,
    "admissions": _admission,
    "outcomes": _outcome,
    "cancellations": _cancellation,
    "replies": _reply,
    "watches": _reply,
    "ledger": _ledger,
    "dead-letters": _dead_letter,
}
TOPICS = tuple(_LINES)  # causes before their effects, for records of the same millisecond
