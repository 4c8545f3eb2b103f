"""Child runs: they start through intake like any other, and follow their parent's end.

All of a run's children are often read together, so a large ending is kept apart, in `bulk`.

A child's row has the name of the call that started it. When the parent begins another lap, a child
that must still follow its end is *carried over*: its row goes by its start id, until it ends.
"""

from msgspec.structs import replace

from tidegate.processors import limit_identity
from tidegate.processors.rows import Child, Run
from tidegate.processors.runs import slots, step_ids
from tidegate.processors.turn import INLINE_BYTES, Turn
from tidegate.schemas.asks import Submit
from tidegate.schemas.commands import ChildEnded, ChildRouted, Ending, Request
from tidegate.schemas.keys import child_id, control_of, identity, key_of
from tidegate.schemas.limits import cut
from tidegate.schemas.starts import ChildOf
from tidegate.schemas.stored import Loader, dump
from tidegate.schemas.tasks import PART, StartChild

_load_ending: Loader[Ending] = Loader(Ending)
_AFTER_CARRIED = chr(ord(PART) + 1)  # and before the name of every call


def start(turn: Turn, run: Run, name: str, what: StartChild) -> Child | None:
    """Gives an earlier start of this call instead, if that has succeeded since, or still goes on.

    If one is still stopping, this does nothing, and is called again when it has ended.
    """
    earlier = turn.children.get(run.id, name)
    if earlier is not None and _is_unrecorded(earlier, what):
        return earlier
    inherited = step_ids.for_child(turn, run, name)
    if earlier is not None and earlier.again and earlier.workflow == what.workflow:
        if earlier.ending is None:
            return None
        if earlier.ending.status == "succeeded":
            earlier.again = False
            turn.children.update(run.id, name, earlier)
            return earlier
        inherited = earlier.ending.step_ids or inherited
    child = Child(what.workflow, child_id(run.id, run.lap, run.token, name), what.policy)
    if earlier is not None:
        _drop_bulk(turn, run.id, name, earlier)
    (turn.children.update if earlier else turn.children.add)(run.id, name, child)
    run.children = True
    held = [] if turn.plan.workflows[run.workflow].release_on_wait else slots.of(run)
    origin = ChildOf(run.id, name, tuple(dict.fromkeys([*run.lineage, *held])), inherited)
    origin.workflow = run.workflow
    turn.charge(len(what.payload))
    turn.ask(
        Submit(run.id, what.workflow, child.start_id, what.payload, origin, run.tenant, run.context)
    )
    return None


def _is_unrecorded(earlier: Child, what: StartChild) -> bool:
    """Whether this call started a child that stands, and its run ended before it heard of that."""
    if earlier.again or earlier.workflow != what.workflow:
        return False
    return earlier.ending.status == "succeeded" if earlier.ending else earlier.policy == "abandon"


def deadlock(turn: Turn, child: Child, routed: ChildRouted) -> str | None:
    """Why the child can never start while its parent awaits it, if that is so."""
    names = limit_identity.names_in(turn.plan, child.workflow, routed.edition)
    for address in routed.permits:
        if limit_identity.stored_bucket(names, address) in routed.lineage:
            key = key_of(address)
            where = control_of(address) + ("" if key is None else f" at key {key!r}")
            return cut(f"child {routed.name!r} needs a slot of {where}, which an ancestor holds")
    return routed.deadlock


def keep_ending(turn: Turn, run_id: str, name: str, child: Child, ending: Ending) -> None:
    _drop_bulk(turn, run_id, name, child)
    child.ending, child.bulky = ending, ending.size > INLINE_BYTES
    if child.bulky:
        turn.charge(ending.size)
        turn.bulk.put(bulk_key(run_id, name), dump(replace(ending, step_ids=None)))
        child.ending = replace(ending, output=None, traceback=None)
    turn.children.update(run_id, name, child)


def ending_of(turn: Turn, run_id: str, name: str, child: Child) -> Ending | None:
    """With its output and traceback, which `child.ending` may lack."""
    return _load_ending(turn.bulk[bulk_key(run_id, name)]) if child.bulky else child.ending


def bulk_key(run_id: str, name: str) -> str:
    return f"{run_id}\x00{name}"


def _drop_bulk(turn: Turn, run_id: str, name: str, child: Child) -> None:
    if child.bulky:
        turn.bulk.delete(bulk_key(run_id, name))


def remove(turn: Turn, run_id: str, name: str, child: Child) -> None:
    _drop_bulk(turn, run_id, name, child)
    turn.children.delete(run_id, name)


def make_again(turn: Turn, run: Run, unfinished: set[str], repeated: set[str]) -> None:
    """An unfinished call goes on from its earlier start. A repeated one begins afresh."""
    for name, child in of_this_lap(turn, run):
        will_end = child.ending is not None or (run.state == "new" and child.policy != "abandon")
        if name in repeated or (name in unfinished and not will_end):
            remove(turn, run.id, name, child)
        elif name in unfinished:
            child.again = True
            turn.children.update(run.id, name, child)


def of_this_lap(turn: Turn, run: Run) -> list[tuple[str, Child]]:
    return turn.children.scan(run.id, 2**31, _AFTER_CARRIED) if run.children else []


def carry_over(turn: Turn, run: Run) -> None:
    """Free the names of a lap's children, and forget those that need nothing more of the run."""
    for name, child in of_this_lap(turn, run):
        turn.charge()
        run.earlier_children += 1
        remove(turn, run.id, name, child)
        if child.ending is None and child.policy != "abandon":
            turn.children.add(run.id, PART + child.start_id, child)


def on_carried_routed(turn: Turn, routed: ChildRouted) -> None:
    if (child := turn.children.get(routed.to, name := PART + routed.start_id)) is not None:
        turn.children.update(routed.to, name, replace(child, tenant=routed.tenant))


def drop_carried(turn: Turn, ended: ChildEnded) -> bool:
    """False if this child was not carried over."""
    if turn.children.get(ended.to, name := PART + ended.ending.start_id) is None:
        return False
    turn.children.delete(ended.to, name)
    return True


def close(turn: Turn, run: Run) -> None:
    for _, child in turn.children.all(run.id):
        if child.ending is None and child.policy != "abandon":
            address = identity(child.workflow, child.start_id)
            reason = f"its parent {run.id} ended"
            stop = Request(address, child.policy, "identity", None, child.tenant, reason)
            stop.item_only, stop.workflow = True, child.workflow
            turn.send(stop)


def unfinished(turn: Turn, run: Run) -> set[str]:
    """The children that their parent's end stopped, which a restart must start again."""
    return {
        name
        for name, child in of_this_lap(turn, run)
        if child.policy != "abandon" and (not child.ending or child.ending.status == "cancelled")
    }
