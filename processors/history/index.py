"""The indexes of ended runs.

A run's key in `summaries` is its workflow, its state, the time of its end and its id. Under each of
its *terms*, which stand for its tenant, its key and its labels, `index` has that same key again. So
the runs of one term, workflow and state are a *range* of rows, in the order of their ends.

Invariants:
- A run is in the indexes from its end until it is forgotten, or its restart is admitted.
- Every key here ends with its run's place.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from tidegate.processors.history.rows import RunSummary
from tidegate.processors.rows import Input, Run
from tidegate.processors.tables import Table
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.keys import PLACE, digest, identity

_TIME_DIGITS = 11
_MARK = "\x00"


@lru_cache(maxsize=4096)
def label_term(name: str, value: str) -> str:
    return digest(f"{name}={value}")


def terms_of(tenant: str | None, key: str | None, labels: Mapping[str, str] | None) -> list[str]:
    """No label's name has a space."""
    terms = [label_term(*each) for each in labels.items()] if labels else []
    if key is not None:
        terms.append(label_term(" key", key))
    if tenant:
        terms.append(label_term(" tenant", tenant))
    return terms


def position_at(at_ms: int) -> str:
    """Sorts before the runs that ended at this time, and after all that ended earlier."""
    return f"{at_ms:0{_TIME_DIGITS}x}"


def key_of_run(run: Run) -> str:
    assert run.ending is not None
    position = f"{position_at(run.progress_ms)}{run.id[PLACE:]}{run.id[:PLACE]}"
    return f"{run.workflow}{_MARK}{run.ending.status}{_MARK}{position}"


def parts_of(key: str) -> tuple[str, str, int, str]:
    """The workflow, the state, the time of the end and the run's id."""
    workflow, state, position = key.split(_MARK)
    run_id = position[-PLACE:] + position[_TIME_DIGITS:-PLACE]
    return workflow, state, int(position[:_TIME_DIGITS], 16), run_id


def run_id_in(key: str) -> str:
    return parts_of(key)[3]


def piece_key(run_id: str, number: int) -> str:
    """Of one piece of a run's bundle, in `history`."""
    return f"{run_id[PLACE:]}/{number or ''}{run_id[:PLACE]}"


def summary_of(run: Run) -> RunSummary:
    summary = RunSummary(run.start_id, run.progress_ms - run.admitted_ms, run.generation)
    summary.tenant, summary.key, summary.labels = run.tenant, run.route.key, run.labels
    summary.error = run.ending.error if run.ending else None
    return summary


def members(key: str, summary: RunSummary) -> list[str]:
    """The addresses of a run's starts."""
    return summary.members or [_usual_member(key[-PLACE:], parts_of(key)[0], summary)]


def _usual_member(home: str, workflow: str, summary: RunSummary) -> str:
    return home + identity(workflow, summary.start_id, summary.tenant)[PLACE:]


def _terms(summary: RunSummary) -> list[str]:
    terms = terms_of(summary.tenant, summary.key, summary.labels)
    if summary.other_labels:
        more = (label_term(*it) for labels in summary.other_labels for it in labels.items())
        return list(dict.fromkeys([*terms, *more]))
    return terms


def add(turn: Turn, run: Run, given: Input) -> None:
    key, summary = key_of_run(run), summary_of(run)
    summary.other_labels = given.other_labels
    if given.members != [_usual_member(run.id[:PLACE], run.workflow, summary)]:
        summary.members = given.members
    turn.summaries.add(key, summary)
    for term in _terms(summary):
        turn.index.add(term + key, True)


def remove(turn: Turn, key: str) -> None:
    """Delete a run's rows here, and its bundle."""
    summary = turn.summaries[key]
    for term in _terms(summary):
        turn.index.delete(term + key)
    for number in range(summary.pieces):
        turn.history.delete(piece_key(run_id_in(key), number))
    turn.summaries.delete(key)


def search(
    turn: Turn, terms: Sequence[str], workflow: str | None, state: str | None, low: str, high: str
) -> Iterator[tuple[str, str | None]]:
    """Each position that is looked at, from below `high` down to `low`.

    With it comes the key of the run there, if that has all the terms.
    """
    table: Table[Any] = turn.index if terms else turn.summaries
    terms = terms or [""]
    ranges = [
        _descend(table, terms, each, low, high)
        for each in _ranges(table, terms[0], "" if workflow is None else workflow + _MARK)
        if state in (None, each.split(_MARK)[1])
    ]
    return heapq.merge(*ranges, key=lambda each: each[0], reverse=True)


def _ranges(table: Table[Any], term: str, lead: str) -> Iterator[str]:
    """The beginnings of the keys under a term: each workflow and state that has any."""
    after = term + lead
    while (found := table.scan(after, 1)) and found[0][0].startswith(term + lead):
        start = found[0][0].rpartition(_MARK)[0]
        yield start.removeprefix(term) + _MARK
        after = start + "\x01"


def _descend(
    table: Table[Any], terms: Sequence[str], start: str, low: str, high: str
) -> Iterator[tuple[str, str | None]]:
    """The terms lead in turn, so the work follows the rarest of them."""
    size = 2  # it grows, since most of many ranges give only a few
    while True:
        lead, *others = terms
        rows = table.scan(lead + start + low, size, lead + start + high, reverse=True)
        for name, _ in rows:
            key = name.removeprefix(lead)
            high = key.removeprefix(start)
            yield high, key if all(table.get(each + key) for each in others) else None
        if len(rows) < size:
            return
        terms, size = [*others, lead], min(4 * size, CHUNK)
