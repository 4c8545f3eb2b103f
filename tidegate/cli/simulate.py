"""`tidegate simulate`: what an app's declarations would do to some traffic."""

import gc
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import click

from tidegate.app import App
from tidegate.cli.loading import load_app
from tidegate.cli.options import SECONDS, Parsed, app_argument, offline_options
from tidegate.cli.terminal import counted, json_text, printable, shortened
from tidegate.schemas import json_records
from tidegate.schemas.durations import clock_ms, duration_text
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import UNITS, check_whole
from tidegate.schemas.records import TOPIC_OF, Output
from tidegate.simulation.traffic import read_traffic
from tidegate.simulation.what_if import WhatIf
from tidegate.topology.settings import Settings

_TIME = Parsed("time", clock_ms)
_PRINTED_AT_ONCE = 256
Rows = dict[str, str]


def _setting(text: str) -> tuple[str, int]:
    name, _, number = map(str.strip, text.rpartition("="))
    if not (name and re.fullmatch(r"[0-9][0-9_]{0,24}", number)):
        raise InvalidInput(
            f"{text[:200]!r} is not NAME=N with a whole number, such as throttle/pool:tokens=5000"
        )
    return name, check_whole("N", int(number.replace("_", "")), UNITS)


@click.command()
@app_argument
@click.argument("file")
@click.option("--against", metavar="OTHER_APP", help="Summarise this app too, side by side.")
@click.option(
    "--set",
    "tried",
    type=Parsed("NAME=N", _setting),
    multiple=True,
    help="Try another number for a limit, side by side with the declared one. Repeatable.",
)
@click.option("--execute", is_flag=True, help="Run the bodies, in virtual time.")
@click.option("--run-for", type=SECONDS, default="0", help="How long a run lasts.  [default: 0]")
@click.option("--from", "from_ms", type=_TIME, help="Start the clock earlier than the first line.")
@click.option("--until", "until_ms", type=_TIME, help="Stop then: epoch seconds, or RFC 3339.")
@offline_options
def simulate(
    app: App,
    file: str,
    against: str | None,
    tried: tuple[tuple[str, int], ...],
    execute: bool,
    run_for: float,
    from_ms: int | None,
    until_ms: int | None,
    settings: Settings,
    as_json: bool,
) -> None:
    """Play FILE through APP in virtual time, with no broker.

    FILE (- is standard input) has lines of {"t": seconds, "topic": "starts", "value": {...}},
    as `tail --json` prints them. A start's line may add "runs": seconds. Records go to standard
    output in the same shape, and a summary to standard error.
    """
    other = load_app(against) if against else app if tried else None
    gc.set_threshold(100_000, 50, 1000)  # it makes millions of objects, and next to no cycles
    lines = read_traffic(file)
    beginnings = (from_ms, lines[0].at_ms if lines else None)
    first_ms = min((each for each in beginnings if each is not None), default=0)

    def prepare(which: App, on_record: Callable[[Output], None] | None) -> WhatIf:
        return WhatIf(
            which.catalog,
            settings.partitions,
            first_ms,
            round(run_for * 1000),
            execute=execute,
            on_record=on_record,
        )

    limits, second = dict(tried), other and prepare(other, None)
    if second:
        second.override(limits)
        if not execute:  # else a name may be that of a step's limit
            second.check_names(limits)
    with _printer() as show:
        summaries = [prepare(app, show).play(lines, until_ms)]
    if second:
        summaries.append(second.play(lines, until_ms))
        second.check_names(limits)
    if as_json:
        merged = summaries[0] | ({"against": summaries[1]} if other else {})
        click.echo(json_text(merged), err=True)
    else:
        title = " ".join(filter(None, [against, "with --set" if tried else None]))
        titles = [click.get_current_context().params["app"], title] if other else []
        click.echo("\n".join(_describe(summaries, titles)), err=True)


@contextmanager
def _printer() -> Iterator[Callable[[Output], None]]:
    """It prints many records at a time, which is faster than between the steps of a simulation."""
    records: list[Output] = []
    to_terminal = sys.stdout.isatty()

    def line(record: Output) -> bytes:
        seconds = record.at / 1000 if record.at % 1000 else record.at // 1000
        head = f'{{"t":{seconds},"topic":"{TOPIC_OF[type(record)]}","value":'.encode()
        value = json_records.write(record)
        return head + (printable(value.decode()).encode() if to_terminal else value) + b"}\n"

    def flush() -> None:
        text = b"".join(map(line, records))
        records.clear()
        sys.stdout.buffer.write(text)
        sys.stdout.flush()

    def show(record: Output) -> None:
        records.append(record)
        if len(records) >= _PRINTED_AT_ONCE:
            flush()

    try:
        yield show
    finally:
        flush()


def _describe(summaries: list[dict[str, Any]], titles: list[str]) -> Iterator[str]:
    names = sorted({name for summary in summaries for name in summary["workflows"]})
    for name in names:
        columns = [_sections(summary["workflows"].get(name)) for summary in summaries]
        labels = [
            label
            for parts in zip_longest(*columns, fillvalue={})
            for label in dict.fromkeys(label for part in parts for label in part)
        ]
        cells = [{label: text for part in each for label, text in part.items()} for each in columns]
        rows = [[printable(name) or "(no workflow)", *(titles or [""])]]
        rows += [
            [
                label.split("\0")[0],
                *(each.get(label, "" if label.endswith("\0") else "-") for each in cells),
            ]
            for label in labels
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for label, *values in rows:
            right = [text.rjust(width) for text, width in zip(values, widths[1:], strict=True)]
            yield "   ".join([label.ljust(widths[0]), *right]).rstrip()
        yield ""
    if not names:
        yield "No starts."
    yield " against ".join(counted(each["dead_letters"], "dead letter") for each in summaries) + "."


def _sections(figures: dict[str, Any] | None) -> list[Rows]:
    """A label's part after NUL only tells it from its namesake in another section."""
    if figures is None:
        return []

    def counts(title: str, total: int | None, parts: dict[str, int]) -> Rows:
        rows = {f"    {name}\0{title}": f"{count:,}" for name, count in parts.items() if count}
        return ({f"  {title}\0": ""} if total is None else {f"  {title}": f"{total:,}"}) | rows

    def times(title: str, parts: dict[str, int]) -> Rows:
        rows = {f"    {name}\0{title}": _time(ms) for name, ms in parts.items()}
        return {f"  {title}\0": "", **rows} if rows else {}

    def of_steps(each: dict[str, Any]) -> Rows:
        title = f"steps' wait at {printable(each['limit'])}"
        still = {f"    still waiting\0{title}": f"{each['still_waiting']:,}"}  # also if 0
        waits = {name: each[name] for name in ("p50", "p90", "p99", "max", "total")}
        return counts(title, None, {"attempts": each["attempts"]}) | still | times(title, waits)

    keys = {
        f"{each['control']} {shortened(printable(each['key']), 40)}": each["waited_ms"]
        for each in figures["waited_ms_by_key"]
    }
    shares = {
        f"{shortened(printable(each['share']), 40)} at {printable(each['limit'])}": each["p99"]
        for each in figures.get("wait_ms_by_share", [])
    }
    steps = figures.get("step_wait_ms_by_limit", [])
    dropped = figures.get("dropped_by", {})
    units = {printable(name): count for name, count in figures.get("units_by_limit", {}).items()}
    waiting, running = figures["still_waiting"], figures["still_running"]
    return [
        counts("starts", figures["starts"], figures["fates"] | {"still waiting": waiting}),
        counts("dropped, by cause", None, dropped) if dropped else {},
        counts("runs", figures["runs"], figures["outcomes"] | {"still running": running}),
        counts("peak concurrency", figures["peak_concurrency"], {}),
        counts("units admitted, by limit", None, units) if units else {},
        times("wait until admission", figures["wait_ms"]),
        times("p99 wait, by fair share", shares),
        times("total waiting, by control", figures["waited_ms_by_control"]),
        times("total waiting, by key", keys),
        {row: it for each in steps for row, it in of_steps(each).items()},
    ]


def _time(ms: int) -> str:
    return f"{ms / 1000:g}s" if ms < 60_000 else duration_text(round(ms, -3))
