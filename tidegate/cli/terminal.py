"""Output for people and for programs. Users' text never reaches a terminal as control codes."""

import json
import re
import time
from collections.abc import Iterable, Sequence

import click

# C0 and C1 controls, line separators, the marks that reverse the reading order, half characters.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: object, *, lines: bool = False) -> str:
    """With each control character spelled as JSON spells it. `lines` keeps the line breaks."""
    if lines:
        return "\n".join(map(printable, str(text).split("\n")))
    return _UNSAFE.sub(
        lambda found: json.dumps(found[0])[1:-1].replace("\x7f", r"\u007f"), str(text)
    )


def json_text(value: object) -> str:
    return printable(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def print_json(value: object) -> None:
    # As bytes, because JSON is UTF-8 whatever the locale is.
    click.echo(json_text(value).encode())


def say(text: object, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is wrapped or cut, so that ids can be copied. Numbers align right."""
    values = list(rows)
    cells = [[_cell(value) for value in row] for row in values]
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    numeric = [any(type(row[n]) is int for row in values) for n in range(len(headings))]

    def line(row: Sequence[str]) -> str:
        columns = zip(row, widths, numeric, strict=True)
        return "  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in columns).rstrip()

    click.secho(line([heading.upper() for heading in headings]), bold=True)
    for row in cells:
        click.echo(line(row))


def _cell(value: object) -> str:
    if type(value) is int:
        return f"{value:,}"
    return "-" if value is None or value == "" else printable(value)


def now_ms() -> int:
    return time.time_ns() // 1_000_000
