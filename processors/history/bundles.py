"""Moves an ended run's rows into one *bundle* of the table `history`, and back.

A node keeps that table's values in a topic, and only pointers on its disk. So that no other
processor need know of this, `find` puts a bundle's rows back in their tables, and a `PutAway`
follows the command at hand. Rows that come and go within a turn are never written.

Invariants:
- A run that is in `ended` has all its rows in their tables, and any bundle of it is outdated.
- It stays there only while it waits to restart, has children under way, or is too large to move.
"""

from itertools import count

from tidegate.processors.history import index
from tidegate.processors.history.rows import Bundle
from tidegate.processors.rows import Run
from tidegate.processors.runs import children, journal
from tidegate.processors.runs.states import input_of
from tidegate.processors.starts import fates
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import PutAway
from tidegate.schemas.limits import JOURNAL_BYTES, KIB, MIB
from tidegate.schemas.stored import Loader, dump

_PIECE_BYTES = MIB  # a bundle may be larger than a Kafka record
_FETCH_BYTES = 64 * KIB  # what a fetch counts as, in a turn's work

_load: Loader[Bundle] = Loader(Bundle)


def find(turn: Turn, run_id: str) -> Run | None:
    """A live or ended run, with all its rows in their tables until this command is done."""
    if (run := turn.runs.find(run_id) or turn.ended.find(run_id)) is not None:
        return run
    if (bundle := _read(turn, run_id)) is None:
        return None
    turn.charge(_FETCH_BYTES)
    _unpack(turn, bundle)
    turn.send(PutAway(run_id))
    return bundle.run


def peek(turn: Turn, run_id: str) -> Run | None:
    """A live or ended run, only to look at."""
    run = turn.runs.find(run_id) or turn.ended.find(run_id)
    return bundle.run if run is None and (bundle := _read(turn, run_id)) else run


def _read(turn: Turn, run_id: str) -> Bundle | None:
    pieces = []
    for number in count():
        if (piece := turn.history.get(index.piece_key(run_id, number))) is None:
            break
        pieces.append(piece)
    return _load(b"".join(pieces)) if pieces else None


def on_put_away(turn: Turn, command: PutAway) -> None:
    run = turn.ended.find(command.to)
    if run is None or _restarts(turn, run) or (bundle := _pack(turn, run)) is None:
        return
    data, key = dump(bundle), index.key_of_run(run)
    turn.charge(len(data))
    summary, starts = turn.summaries[key], range(0, len(data), _PIECE_BYTES)
    for number, at in enumerate(starts):
        name, piece = index.piece_key(run.id, number), data[at : at + _PIECE_BYTES]
        if number >= summary.pieces:
            turn.history.add(name, piece)
        elif turn.history[name] != piece:
            turn.history.put(name, piece)
    if summary.pieces != len(starts):
        for number in range(len(starts), summary.pieces):
            turn.history.delete(index.piece_key(run.id, number))
        summary.pieces = len(starts)
        turn.summaries.put(key, summary)
    for ref in bundle.starts:
        (fate := turn.fates[ref]).start = None
        turn.fates.put(ref, fate)
    _drop_rows(turn, run)


def child_ended(turn: Turn, run: Run) -> None:
    if run.state == "ended":
        run.awaited = max(0, run.awaited - 1)
        turn.ended.save(run.id, run)
        if not run.awaited:
            turn.send(PutAway(run.id))


def forget(turn: Turn, key: str) -> None:
    """Delete the ended run with this key in `summaries`, unless it is waiting to restart."""
    summary, run_id = turn.summaries.get(key), index.run_id_in(key)
    run = turn.ended.find(run_id)
    if summary is None or (run is not None and _restarts(turn, run)):
        return
    for ref in index.members(key, summary):
        turn.charge()
        fates.forget(turn, ref, turn.fates[ref])
    index.remove(turn, key)
    if run is not None:
        _drop_rows(turn, run)


def _restarts(turn: Turn, run: Run) -> bool:
    failed = run.ending is not None and run.ending.status == "failed"
    return failed and turn.jobs.find(run.id) is not None


def _pack(turn: Turn, run: Run) -> Bundle | None:
    """None if the run must stay where it is."""
    bundle = Bundle(run, None if run.input else turn.inputs[run.id])
    if run.children:
        bundle.children = dict(turn.children.all(run.id))
        if awaited := sum([child.ending is None for child in bundle.children.values()]):
            run.awaited = awaited
            turn.ended.save(run.id, run)
            return None
        size = 0
        for name, child in bundle.children.items():
            if child.bulky:
                bundle.bulk[name] = turn.bulk[children.bulk_key(run.id, name)]
                if (size := size + len(bundle.bulk[name])) > JOURNAL_BYTES:
                    return None
    bundle.entries = journal.entries(turn, run)
    for ref in input_of(turn, run).members if run.linked else ():
        if (start := turn.fates[ref].start) is not None:
            bundle.starts[ref] = start
    return bundle


def _unpack(turn: Turn, bundle: Bundle) -> None:
    run_id = bundle.run.id
    turn.ended.insert(run_id, bundle.run)
    if bundle.input is not None:
        turn.inputs.add(run_id, bundle.input)
    for entry in bundle.entries:
        journal.store(turn, run_id, entry)
    for name, child in bundle.children.items():
        turn.children.add(run_id, name, child)
    for name, value in bundle.bulk.items():
        turn.bulk.add(children.bulk_key(run_id, name), value)
    for ref, start in bundle.starts.items():
        (fate := turn.fates[ref]).start = start
        turn.fates.put(ref, fate)


def _drop_rows(turn: Turn, run: Run) -> None:
    journal.drop_all(turn, run)
    for name, child in turn.children.all(run.id) if run.children else ():
        children.remove(turn, run.id, name, child)
    if run.input is None:
        turn.inputs.delete(run.id)
    turn.ended.remove(run.id)
