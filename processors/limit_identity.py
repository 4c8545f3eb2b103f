"""Keeps a limit's counts and queues its own, when a deploy changes the name that it is declared by.

Theory of operation. A limit's *declared* name follows from its key's spelling and its position, so
it changes when a neighbour goes or a function is renamed. Its *stored* name is the one in its
addresses. A partition that takes a newer plan pairs each workflow's declared limits with its old
ones, the most alike first, and each keeps the stored name of its match. One with no match
gets a name that no limit has had lately, unless it had that itself. A pool has its own name.

Intake knows only declared names. Its routes carry the *edition* of the limits that it read, and
the start's home renames them once, on arrival. So a start that older code routed in mid-deploy is
renamed as that code meant it.

Partitions can meet the plans of two nodes in different orders, and so pair differently. Therefore
the first partition sends its names to the others, which adopt them.

Invariants:
- `Plan.limits`, `Rules.limits`, `Plan.heirs` and every stored route have stored names.
- No two limits of one edition have one stored name.
- Once all partitions have read their commands, they agree on the names.
"""

from collections.abc import Mapping
from itertools import count
from math import log
from typing import NamedTuple

from msgspec.structs import replace

from tidegate.processors.turn import Turn
from tidegate.schemas.commands import NameLimits
from tidegate.schemas.keys import EVERYWHERE, ControlName, bucket, control_of, key_of
from tidegate.schemas.plan import LimitRule, Plan, Rules
from tidegate.schemas.starts import RoutedStart

Names = dict[str, str]  # declared name: stored name, where they differ

_MOST_EDITIONS = 8  # to remember; one matters only while starts that it routed are on their way
_MOST_FORMER = 16  # removed limits to remember; one matters only while its counts last


class _Limit(NamedTuple):
    name: str  # in its plan
    declared: str
    kind: str
    key_label: str
    rule: LimitRule

    @property
    def has_function(self) -> bool:
        return self.key_label.endswith("()")


def with_stored_names(old: Plan, declared: Plan) -> Plan:
    """A newer plan, in which each limit has the name of the old limit that it continues."""
    renamings = {
        name: _renamings(old, declared, name)
        for name in declared.workflows
        if name in old.workflows
    }
    new = _renamed(declared, renamings)
    for name in renamings:
        before, rules = old.workflows[name], new.workflows[name]
        known = before.former | {each.name: each.rule for each in _limits_of(old, name)}
        former = [each for each in known.items() if each[0] not in rules.limits]
        rules.former = dict(former[-_MOST_FORMER:])
    return new


def knowing(plan: Plan, late: Plan) -> Plan:
    """The plan, able to rename the routes of a node whose own plan came late."""
    workflows = dict(plan.workflows)
    for name in late.workflows.keys() & workflows.keys():
        workflows[name] = replace(workflows[name], renamings=_renamings(plan, late, name))
    return replace(plan, workflows=workflows)


def tell_others(turn: Turn, old: Plan, declared: Plan) -> None:
    """On the first partition, send the names of the workflows whose limits two plans differ in."""
    for name, rules in declared.workflows.items() if turn.number == 0 else ():
        if name in old.workflows and old.workflows[name].edition != rules.edition:
            own = turn.plan.workflows[name]
            turn.effects.broadcast(NameLimits(EVERYWHERE, name, own.edition, own.renamings))


def adopting(turn: Turn, command: NameLimits) -> Plan | None:
    """The plan with the first partition's names. None if it has them, or has moved on."""
    rules = turn.plan.workflows.get(command.workflow)
    if turn.number == 0 or rules is None or rules.edition != command.edition:
        return None
    if rules.renamings == command.renamings:
        return None
    return _renamed(turn.plan, {command.workflow: command.renamings})


def on_arrival(plan: Plan, start: RoutedStart) -> RoutedStart:
    """The start, with stored names in its route. It is not changed: its command may be reread."""
    if not (names := names_in(plan, start.workflow, start.edition)):
        return start
    route = replace(
        start.route,
        permits=tuple(stored_bucket(names, each) for each in start.route.permits),
        rates=tuple(stored_bucket(names, each) for each in start.route.rates),
    )
    if route.charges:
        route.charges = {stored_bucket(names, at): it for at, it in route.charges.items()}
    return replace(start, route=route, edition=0)


def names_in(plan: Plan, workflow: str, edition: int) -> Names:
    rules = plan.workflows.get(workflow)
    return rules.renamings.get(edition, {}) if rules else {}


def stored_bucket(names: Names, address: str) -> str:
    stored = names.get(control_of(address))
    return address if stored is None else bucket(stored, key_of(address))


def _renamed(plan: Plan, renamings: Mapping[str, dict[int, Names]]) -> Plan:
    """The plan, with these workflows' limits under the names that their edition has there."""
    workflows, stored = dict(plan.workflows), {}
    for name, editions in renamings.items():
        rules = workflows[name]
        names = editions.get(rules.edition, {})
        for each in rules.limits:
            declared = plan.declared_name(each)
            stored[each] = names.get(declared, declared)
        limits = [stored[each] for each in rules.limits]
        workflows[name] = replace(rules, limits=limits, renamings=editions)
    moved = {stored.get(name, name): rule for name, rule in plan.limits.items()}
    return replace(plan, workflows=workflows, limits=moved)


def governing_names(workflows: Mapping[str, Rules]) -> Names:
    """What `Plan.renamed` holds."""
    return {
        declared: stored
        for rules in workflows.values()
        for declared, stored in rules.renamings.get(rules.edition, {}).items()
    }


def _renamings(old: Plan, declared: Plan, workflow: str) -> dict[int, Names]:
    """The old plan's renamings of a workflow, and that of the declared edition."""
    before, edition = old.workflows[workflow], declared.workflows[workflow].edition
    if before.edition == edition:
        return before.renamings
    renamings = {each: names for each, names in before.renamings.items() if each != edition}
    if len(renamings) >= _MOST_EDITIONS:
        del renamings[next(each for each in renamings if each != before.edition)]
    if names := _match(_limits_of(old, workflow), _limits_of(declared, workflow), before.former):
        renamings[edition] = names
    return renamings


def _limits_of(plan: Plan, workflow: str) -> list[_Limit]:
    limits = []
    for name in plan.workflows[workflow].limits:
        declared = ControlName.parse(plan.declared_name(name))
        if declared.is_limit_of(workflow):
            label = declared.scope[len(workflow) + 1 :].rpartition(")")[0]
            limits.append(_Limit(name, declared.text, declared.kind, label, plan.limits[name]))
    return limits


def _match(old: list[_Limit], new: list[_Limit], former: dict[str, LimitRule]) -> Names:
    pairs = [(was, now) for now in new for was in old if _may_continue(was, now)]
    stored: Names = {}
    for was, now in sorted(pairs, key=lambda pair: _distance(*pair)):
        if now.name not in stored and was.name not in stored.values():
            stored[now.name] = was.name
    taken = {*former, *(each.name for each in old)}
    for each in new:
        if each.name not in stored:
            own = (
                it for it in former if it not in stored.values() and _returns(it, former[it], each)
            )
            stored[each.name] = next(own, None) or _free_name(each.name, taken)
            taken.add(stored[each.name])
    return {declared: name for declared, name in stored.items() if declared != name}


def _may_continue(was: _Limit, now: _Limit) -> bool:
    """Whether the counts of the one can mean anything to the other."""
    loses_cost = was.rule.cost_reads is not None and now.rule.cost_reads is None
    if was.kind != now.kind:
        return False
    if loses_cost and now.rule.period_ms and now.rule.limit < was.rule.limit:
        return False  # a day's tokens would fill a limit on requests
    if was.key_label == now.key_label or (was.has_function and now.has_function):
        return True
    return was.has_function != now.has_function and _read_alike(was, now)


def _returns(name: str, was: LimitRule, now: _Limit) -> bool:
    """Whether a limit is one that an earlier deploy removed."""
    old, new = ((it.key_reads, it.cost_reads, it.period_ms) for it in (was, now.rule))
    return old == new and ControlName.parse(name).kind == now.kind


def _read_alike(was: _Limit, now: _Limit) -> bool:
    return bool(was.rule.key_reads) and was.rule.key_reads == now.rule.key_reads


def _distance(was: _Limit, now: _Limit) -> tuple[float, ...]:
    """How unlike two limits are. What they count comes first, and then their numbers."""
    old, new = was.rule, now.rule
    return (
        0 if _read_alike(was, now) else 1 + (was.key_label != now.key_label),
        (old.cost_reads is None) != (new.cost_reads is None),
        old.cost_reads != new.cost_reads,
        ratio(old.period_ms, new.period_ms),
        ratio(old.limit, new.limit),
        was.declared != now.declared,
    )


def ratio(one: int, other: int) -> float:
    return abs(log(1 + one) - log(1 + other))


def _free_name(declared: str, taken: set[str]) -> str:
    if declared not in taken:
        return declared
    stem = declared[: declared.rindex(")") + 1]
    names = (f"{stem}#{number}" if number > 1 else stem for number in count(1))
    return next(each for each in names if each not in taken)
