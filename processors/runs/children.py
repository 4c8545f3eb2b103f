"""Child runs: they start through intake like any other, and follow their parent's end."""

from tidegate.processors.rows import Child, Run
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import Submit
from tidegate.schemas.commands import Request
from tidegate.schemas.keys import child_id, identity, kind_of
from tidegate.schemas.starts import ChildOf
from tidegate.schemas.tasks import StartChild


def start(turn: Turn, run: Run, name: str, what: StartChild) -> None:
    child = Child(what.workflow, child_id(run.id, run.token, name), what.policy)
    exists = turn.children.get(run.id, name) is not None
    (turn.children.update if exists else turn.children.add)(run.id, name, child)
    run.children = True
    held = [each for each in run.route.permits if kind_of(each) == "concurrency"]
    origin = ChildOf(run.id, name, tuple(dict.fromkeys([*run.lineage, *held])))
    turn.ask(
        Submit(run.id, what.workflow, child.start_id, what.payload, origin, run.tenant, run.context)
    )


def close(turn: Turn, run: Run) -> None:
    for _, child in turn.children.all(run.id):
        if child.ending is None and child.policy != "abandon":
            address = identity(child.workflow, child.start_id)
            reason = f"its parent {run.id} ended"
            turn.send(Request(address, child.policy, "identity", reason=reason, item_only=True))


def unfinished(turn: Turn, run: Run) -> set[str]:
    """The children that their parent's end stopped, which a restart must start again."""
    return {
        name
        for name, child in (turn.children.all(run.id) if run.children else ())
        if child.policy != "abandon" and (not child.ending or child.ending.status == "cancelled")
    }
