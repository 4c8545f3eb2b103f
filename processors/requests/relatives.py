"""What `describe` says of a run's parent and children.

A parent hears only of a child's end, since more would cost each child a hop for each of its moves.
So a description goes to the partitions of the children that may be live, and has each fill in all
the states that it knows.
"""

from typing import Any

from tidegate.processors.history import bundles
from tidegate.processors.rows import Child, Run
from tidegate.processors.runs.states import input_of, state_of
from tidegate.processors.turn import Turn
from tidegate.schemas.keys import identity
from tidegate.schemas.starts import ChildOf, RoutedStart
from tidegate.schemas.tasks import PART, Entry

Json = dict[str, Any]
Starts = list[tuple[str, int]]  # as in `DescribeChildren`
_MOST_CHILDREN = 500


def parent_of_start(start: RoutedStart | None) -> Json | None:
    if start is None or not isinstance(start.origin, ChildOf):
        return None
    return {"workflow": start.origin.workflow, "run_id": start.origin.run_id}


def parent(turn: Turn, run: Run) -> Json | None:
    """Of a batch, that of its first item which is a child."""
    members = input_of(turn, run).members if run.linked else ()
    return next(filter(None, (parent_of_start(turn.fates[ref].start) for ref in members)), None)


def children(turn: Turn, run: Run, entries: list[Entry]) -> tuple[Json, Starts]:
    """A description's fields, and the children whose state must be looked up.

    They are in the order of their starts. Of too many, the earliest that succeeded go first.
    """
    order = {each.name: each.seq for each in entries if each.kind == "child"}
    rows = turn.children.all(run.id) if run.children else []
    order |= {name: -1 for name, _ in rows if name.startswith(PART)}
    rows = sorted(rows, key=lambda it: order.get(it[0], run.entries))
    kept = {name for name, _ in sorted(rows, key=lambda it: _may_be_live(it[1]))[-_MOST_CHILDREN:]}
    shown = [(name, child) for name, child in rows if name in kept]
    starts = [
        (identity(child.workflow, child.start_id, child.tenant), index)
        for index, (_, child) in enumerate(shown)
        if _may_be_live(child)
    ]
    items = [_child(name, child) for name, child in shown]
    total = run.earlier_children + sum(not name.startswith(PART) for name, _ in rows)
    return {"children": items, "children_omitted": total - len(shown)}, starts


def _may_be_live(child: Child) -> bool:
    return child.ending is None or child.ending.status == "failed"  # it may have been restarted


def _child(name: str, child: Child) -> Json:
    return {
        "name": None if name.startswith(PART) else name,  # an earlier lap's has none
        "workflow": child.workflow,
        "start_id": child.start_id,
        "tenant": child.tenant or None,
        "run_id": child.ending and child.ending.run_id,
        "state": child.ending.status if child.ending else "waiting",
    }


def look_up(turn: Turn, starts: Starts, items: list[Json]) -> Starts:
    """Fill in the states that this partition knows, and give the starts that are elsewhere."""
    left, todo = [], list(starts)
    while todo:
        address, index = todo.pop()
        if not turn.owns(address):
            left.append((address, index))
            continue
        turn.charge()
        fate = turn.fates.get(address)
        if fate is not None and fate.status == "elsewhere":
            todo.append((fate.ref or "", index))
        elif fate is not None and fate.run_id is not None:
            run = turn.runs.find(fate.run_id) or turn.ended.find(fate.run_id)
            if run is None and items[index]["run_id"]:
                continue  # it is in `history`, and its parent has heard how it ended
            run = run or bundles.peek(turn, fate.run_id)
            assert run is not None
            restarts = run.state == "ended" and turn.jobs.find(run.id)
            items[index] |= {"run_id": run.id, "state": "waiting" if restarts else state_of(run)}
    return left
