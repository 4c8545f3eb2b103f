"""Keeps the counts of steps' limits their own through deploys, as `limit_identity` does for runs'.

Theory of operation. No plan has a step's limits, since they are declared only as a body runs. So
each ask brings their *traits*, and every partition remembers under which stored name it has met
which traits, by *owner*: a workflow and the name of a function. A home that knows all the traits of
an ask renames its buckets at once. Otherwise it asks the first partition. That pairs the ask's
limits with the owner's known ones, the most alike first, and tells all partitions. One with no
match gets a name that no other has. A pool has its own name, and no traits.

A deploy cannot be told from a second call of the same function, so old traits stay known, and both
are served alike.

Invariants:
- Only the first partition changes what is known, so all partitions come to agree.
- No two limits of one ask have one stored name.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count

from msgspec.structs import replace

from tidegate.processors.limit_identity import ratio
from tidegate.processors.limit_names import MOST_OF_STEPS
from tidegate.processors.limit_overrides import save_own_row
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.keys import EVERYWHERE, PLACE, bucket, control_of, key_of, place
from tidegate.schemas.tasks import ForPermits, NamedLimit, StepLimit

_FIRST_PARTITION = "0" * PLACE
_MOST_KNOWN = 64  # of one owner's traits

Distance = Callable[[NamedLimit, NamedLimit], tuple[float, ...] | None]  # None: it cannot be that


def with_stored_names(turn: Turn, wanted: ForPermits, wait: str, ticket: str) -> ForPermits | None:
    """The ask, renamed. None if the first partition has been asked, and will answer the ticket."""
    step = place(wait)  # its name may hold a tenant's data
    asked = [
        NamedLimit(control_of(it.bucket), it.traits, step) for it in wanted.limits if it.traits
    ]
    if not asked:
        return wanted
    if (names := _look_up(turn, wanted.owner, asked)) is not None:
        return renamed(wanted, names)
    turn.send(c.NameStepLimits(_FIRST_PARTITION, ticket, wanted.owner, asked))
    return None


def renamed(wanted: ForPermits, names: Iterable[str]) -> ForPermits:
    """`names` are for the limits that have traits, which need them no longer."""
    unnamed = [each.bucket for each in wanted.limits if each.traits]
    moved = {it: bucket(name, key_of(it)) for it, name in zip(unnamed, names, strict=True)}
    limits = [
        StepLimit(moved.get(it.bucket, it.bucket), it.limit, it.period_ms) for it in wanted.limits
    ]
    charges = wanted.charges and {moved.get(at, at): it for at, it in wanted.charges.items()}
    return replace(wanted, limits=tuple(limits), charges=charges)


def on_name(turn: Turn, ask: c.NameStepLimits) -> None:
    names = _look_up(turn, ask.owner, ask.limits) or _learn(turn, ask.owner, ask.limits)
    turn.send(c.StepLimitsNamed(ask.ticket, names))


def on_known(turn: Turn, news: c.KnowStepLimits) -> None:
    if turn.number != 0:  # which may know more by now
        _remember(turn, news.owner, news.limits)


def _look_up(turn: Turn, owner: str, asked: list[NamedLimit]) -> list[str] | None:
    found = _pair(turn.live_limits.by_owner.get(owner, []), asked, _if_same)
    return [found[at] for at in range(len(asked))] if len(found) == len(asked) else None


def _learn(turn: Turn, owner: str, asked: list[NamedLimit]) -> list[str]:
    """Name an ask's limits, and have every partition know their traits by those names."""

    def distance(was: NamedLimit, now: NamedLimit) -> tuple[float, ...] | None:
        # A count goes back only as far as the period that it was last kept for.
        seen = turn.live_limits.of_steps.get(was.name)
        is_other = seen is not None and seen.period_ms != now.traits.period_ms
        return (*_unlikeness(was, now), is_other) if _may_continue(was, now) else None

    known = turn.live_limits.by_owner.get(owner, [])
    found = _pair(known, asked, distance)
    for at, each in enumerate(asked):
        if at not in found:
            found[at] = _free_name(each.name, {*found.values(), *(it.name for it in known)})
    names = [found[at] for at in range(len(asked))]
    known = [
        was
        for was in known
        if was.name not in names or all(_if_same(was, now) is None for now in asked)
    ]
    known += [replace(each, name=name) for each, name in zip(asked, names, strict=True)]
    while len(known) > max(_MOST_KNOWN, len(asked)):
        [(commonest, _)] = Counter(each.name for each in known).most_common(1)
        known.remove(next(each for each in known if each.name == commonest))
    _remember(turn, owner, known)
    turn.effects.broadcast(c.KnowStepLimits(EVERYWHERE, owner, known))
    return names


def _remember(turn: Turn, owner: str, known: list[NamedLimit]) -> None:
    by_owner = turn.live_limits.by_owner
    if by_owner.pop(owner, None) is None and len(by_owner) >= MOST_OF_STEPS:
        del by_owner[next(iter(by_owner))]
    by_owner[owner] = known
    save_own_row(turn)


def _pair(known: list[NamedLimit], asked: list[NamedLimit], distance: Distance) -> dict[int, str]:
    """Stored names by position in `asked`. Of equally near ones, the latest known is taken."""
    pairs = [
        (apart, -age, -at, was.name)
        for age, was in enumerate(known)
        for at, now in enumerate(asked)
        if (apart := distance(was, now)) is not None
    ]
    found: dict[int, str] = {}
    for _, _, back, name in sorted(pairs):
        if name not in found.values():
            found.setdefault(-back, name)
    return found


def _if_same(was: NamedLimit, now: NamedLimit) -> tuple[float, ...] | None:
    old, new = was.traits, now.traits
    return (old.hint != new.hint,) if replace(old, hint=new.hint) == new else None


def _may_continue(was: NamedLimit, now: NamedLimit) -> bool:
    """Whether the counts of the one can mean anything to the other."""
    old, new, same_step = was.traits, now.traits, was.step == now.step
    if old.kind != new.kind or (old.cost is None) != (new.cost is None):
        return False
    if old.cost != new.cost and not same_step:
        return False
    both_functions = old.key.endswith("()") and new.key.endswith("()")
    if old.key == new.key or (both_functions and same_step):
        return True
    return (old.key.endswith("()") or new.key.endswith("()")) and _read_alike(was, now)


def _read_alike(was: NamedLimit, now: NamedLimit) -> bool:
    return bool(was.traits.key_reads) and was.traits.key_reads == now.traits.key_reads


def _unlikeness(was: NamedLimit, now: NamedLimit) -> tuple[float, ...]:
    """It leaves out the limit's number, which a body may take from its payload."""
    old, new = was.traits, now.traits
    return (
        0 if _read_alike(was, now) else 1 + (old.key != new.key),
        old.cost_reads != new.cost_reads,
        old.hint != new.hint,
        ratio(old.period_ms, new.period_ms),
        old.key != new.key,
    )


def _free_name(declared: str, taken: set[str]) -> str:
    stem = re.sub(r"#\d+$", "", declared)
    names = (f"{stem}#{number}" if number > 1 else declared for number in count(1))
    return next(each for each in names if each not in taken)
