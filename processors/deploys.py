"""Applies new declarations, also to the work that is already waiting.

Every partition receives each `Declare`, and keeps the plan with the latest stamp. Then it compares
the old rules with the new. For each difference that matters to waiting work, it starts a *sweep*: a
walk over one table, `CHUNK` rows to a command, that applies today's rules to each row.

Invariants:
- An older plan never replaces a newer one. It can only add workflows that were unknown.
- A workflow never leaves the plan. One that is no longer declared is marked with `gone_ms`, so a
  row can always look up its rules.
- A sweep holds only a cursor, and reads the plan at each row. So sweeps may overlap or repeat.
"""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from tidegate.processors import deferrals, limit_identity, schedules
from tidegate.processors.controls import batch, debounce, pause, singleton
from tidegate.processors.rows import Job, SingletonKey, Waiting
from tidegate.processors.runs import dispatch, undeclared
from tidegate.processors.starts import jobs, stopping
from tidegate.processors.starts.stages import AT_PERMITS
from tidegate.processors.store import ONLY
from tidegate.processors.tables import Table
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.commands import (
    Declare,
    NameLimits,
    RetimeWaits,
    ReviewCosts,
    ServeBucket,
    Sweep,
)
from tidegate.schemas.keys import EVERYWHERE, ControlName
from tidegate.schemas.plan import Plan, Rules

_MOST_RETIRED = 8  # retired patches to remember; they matter only while old workers remain


def on_declare(turn: Turn, command: Declare) -> None:
    old, declared = turn.plan, command.plan
    if declared.stamp_ms > old.stamp_ms:
        _take(turn, _carry_over(turn, old, limit_identity.with_stored_names(old, declared)))
    else:
        new = limit_identity.knowing(old, declared)
        # A node with older code may know a workflow that this partition has never heard of.
        if new != old or not declared.workflows.keys() <= old.workflows.keys():
            unknown = {
                it: rules for it, rules in declared.workflows.items() if it not in old.workflows
            }
            _take(turn, _carry_over(turn, replace(declared, workflows=unknown), new))
    limit_identity.tell_others(turn, old, declared)


def on_name_limits(turn: Turn, command: NameLimits) -> None:
    if (renamed := limit_identity.adopting(turn, command)) is not None:
        _take(turn, _carry_over(turn, turn.plan, renamed))


def _take(turn: Turn, new: Plan) -> None:
    old = turn.plan
    new.renamed = limit_identity.governing_names(new.workflows)
    turn.plan = new
    turn.plans.put(ONLY, new)
    turn.crews.forget(new)
    for name, rules in new.workflows.items():
        schedules.declare(turn, name)
        _apply(turn, name, old, old.workflows.get(name) or replace(rules, gone_ms=None), rules)
    if old.limits and old.limits != new.limits:
        turn.later(Sweep(EVERYWHERE, "buckets", []))
    if old.fingerprint != new.fingerprint and turn.deferrals.scan("", 1):
        turn.later(Sweep(EVERYWHERE, "deferrals", []))
    if old.stall_waits_after_ms != new.stall_waits_after_ms and turn.waits.table.scan("", 1):
        turn.later(RetimeWaits(EVERYWHERE))
    dispatch.serve(turn)  # which workers may take a run depends on today's version


def _carry_over(turn: Turn, old: Plan, declared: Plan) -> Plan:
    """The declared plan, with what waiting starts may still need of the old one.

    That is each workflow that is no longer declared, with its limits, and the successor of each
    limit whose key has changed.
    """
    new = replace(
        declared,
        workflows=dict(declared.workflows),
        limits=dict(declared.limits),
        heirs=dict(declared.heirs),
    )
    for name, rules in old.workflows.items():
        if name not in declared.workflows:
            gone_ms = turn.now_ms if rules.gone_ms is None else rules.gone_ms
            new.workflows[name] = replace(rules, gone_ms=gone_ms)
            new.limits = {each: old.limits[each] for each in rules.limits} | new.limits
        else:
            new.heirs |= _heirs(rules, declared.workflows[name])
            new.workflows[name] = _with_retired(rules, declared.workflows[name])
    inherited = {was: new.heirs.get(heir, heir) for was, heir in old.heirs.items()}
    new.heirs = {
        was: heir
        for was, heir in (inherited | new.heirs).items()
        if was not in new.limits and heir in new.limits
    }
    return new


def _with_retired(old: Rules, new: Rules) -> Rules:
    """The new rules, with a list of the patches that the workflow no longer has.

    A worker that still has such a patch would take its old branch in a new run.
    """
    known = dict.fromkeys([*old.retired, *new.retired, *old.patches])
    retired = [each for each in known if each not in new.patches]
    return replace(new, retired=tuple(retired[-_MOST_RETIRED:]))


def _heirs(old: Rules, new: Rules) -> dict[str, str]:
    """Map each removed limit to an added one of its kind, taking it for a change of key."""
    heirs: dict[str, str] = {}
    for kind in ("concurrency", "throttle", "rate_limit"):
        gone, come = _only_in(old, new, kind), _only_in(new, old, kind)
        heirs |= {was: heir for was, heir in zip_longest(gone, come) if was and heir}
    return heirs


def _only_in(rules: Rules, other: Rules, kind: str) -> list[str]:
    """The limits of one kind that `rules` has and `other` lacks."""
    of_kind = [each for each in rules.limits if ControlName.parse(each).kind == kind]
    return [each for each in of_kind if each not in other.limits]


def _apply(turn: Turn, name: str, plan: Plan, old: Rules, new: Rules) -> None:
    """Start the sweeps that one workflow's change of rules calls for. `plan` is the old plan."""

    def sweep(table: str) -> None:
        turn.later(Sweep(EVERYWHERE, table, [name]))

    if new.gone_ms is not None:
        if old.gone_ms is None:
            sweep("paused")
        at_ms = max(turn.now_ms, new.gone_ms + turn.plan.abandon_after_ms)
        if old.gone_ms is None or plan.abandon_after_ms != turn.plan.abandon_after_ms:
            turn.set_timer(Sweep(EVERYWHERE, "gone", [name]), at_ms)
            turn.set_timer(Sweep(EVERYWHERE, "restarts", [name]), at_ms)
    elif old.gone_ms is not None:
        pause.release(turn, name)
    if _of_starts(old) != _of_starts(new):
        sweep("starts")
    reordered = old.limits != new.limits and len(old.limits) > 1
    if old.batch != new.batch or old.shape != new.shape or reordered:
        sweep("jobs")
    if old.singleton and not new.singleton:
        sweep("slots")
    if set(old.messages or ()) - set(new.messages or ()):
        turn.later(Sweep(EVERYWHERE, "waits", []))


def _of_starts(rules: Rules) -> tuple[object, ...]:
    """The rules whose change affects each waiting start."""
    return rules.shape, rules.debounce, rules.start_timeout_ms


def on_sweep(turn: Turn, sweep: Sweep) -> None:
    table, workflow_of, visit = _SWEEPS[sweep.table]
    rows = table(turn).scan(sweep.cursor, CHUNK)
    for key, _ in rows:
        turn.charge()
        row = table(turn).get(key)  # an earlier visit may have removed it
        if row is not None and (not sweep.workflows or workflow_of(row) in sweep.workflows):
            visit(turn, key, row)
    if len(rows) == CHUNK:
        turn.later(replace(sweep, cursor=rows[-1][0]))


def _visit_start(turn: Turn, ref: str, row: Waiting) -> None:
    if row.stage == "id":  # it may be a repeat, which must get no receipt
        return
    start = row.start
    jobs.recheck(turn, row)
    if row.stage == "debounce" and start.route.debounce:
        debounce.arm(turn, start.route.debounce, turn.bursts[start.route.debounce], start.workflow)
    if row.stage not in ("cancel_on", "delay", "repeat"):
        stopping.arm_expiry(turn, row)
        turn.starts.put(ref, row)


def _visit_gone(turn: Turn, _ref: str, row: Waiting) -> None:
    if row.stage != "id" and pause.is_abandoned(turn, row.start.workflow):
        stopping.abandon_gone(turn, row)


def _visit_restart(turn: Turn, _key: str, job: Job) -> None:
    if job.restart is not None and pause.is_abandoned(turn, job.workflow):
        jobs.refuse(turn, job, "abandoned", pause.why_gone(job.workflow))


def _visit_job(turn: Turn, _key: str, job: Job) -> None:
    if job.stage == "batch":
        batch.arm(turn, job)
    elif job.stage in AT_PERMITS and (
        jobs.has_old_costs(turn, job) or turn.plan.in_order(job.route.permits) != job.route.permits
    ):
        jobs.return_permits(turn, job)
        jobs.advance(turn, job)


def _visit_paused(turn: Turn, _key: str, job: Job) -> None:
    if job.stage in AT_PERMITS and pause.holding(turn, job.workflow, job.tenant, newcomer=False):
        jobs.advance(turn, job)


def _visit_bucket(turn: Turn, address: str, _crowded: str) -> None:
    turn.send(ServeBucket(address))


def _visit_costs(turn: Turn, address: str, _crowded: str) -> None:
    turn.send(ReviewCosts(address))


def _visit_singleton(turn: Turn, address: str, row: SingletonKey) -> None:
    if turn.plan.workflows[row.holder.workflow].singleton is None:
        singleton.dissolve(turn, address, row)


_SWEEPS: dict[
    str, tuple[Callable[[Turn], Table[Any]], Callable[[Any], str], Callable[[Turn, str, Any], None]]
] = {
    "starts": (lambda turn: turn.starts, lambda row: row.start.workflow, _visit_start),
    "gone": (lambda turn: turn.starts, lambda row: row.start.workflow, _visit_gone),
    "jobs": (lambda turn: turn.jobs, lambda job: job.workflow, _visit_job),
    "restarts": (lambda turn: turn.jobs, lambda job: job.workflow, _visit_restart),
    "paused": (lambda turn: turn.jobs, lambda job: job.workflow, _visit_paused),
    "deferrals": (lambda turn: turn.deferrals, str, deferrals.send_back),
    "waits": (lambda turn: turn.waits.table, str, undeclared.visit_wait),
    "buckets": (lambda turn: turn.crowded, str, _visit_bucket),
    "costs": (lambda turn: turn.crowded, str, _visit_costs),
    "slots": (lambda turn: turn.singletons, lambda row: row.holder.workflow, _visit_singleton),
}
