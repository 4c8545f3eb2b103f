"""Start ids and idempotency keys: each is claimed at one address, and the first claim wins.

If a start lives at its id's address, its own row is the claim. Otherwise it sends `ClaimId` there,
which leaves a pointer to its home. An idempotency key is claimed later, after debounce, and its
holder is a row of `claims`. Each tenant has its own address for an id or a key.

Before debounce a start only leaves a *trace* at a free key, which stays if it is superseded. A
trace keeps nobody from the key. It shows that a later start with that key is an old one again.

Invariants:
- An id or key has at most one holder, and only that holder can release it.
- An id is held until its start's fate is forgotten. An id that was only asked about, or whose start
  intake rejected, is free.
- A key is held as long, unless its start never runs: then it is released at once.
"""

from msgspec.structs import replace

from tidegate.processors import source_repeats
from tidegate.processors.rows import Claimant, Fate
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.commands import (
    AwaitClaim,
    Claim,
    Claimed,
    ClaimId,
    IdClaimed,
    MayClaim,
    NoteRejection,
    ReleaseClaim,
    ReleaseId,
    Request,
)
from tidegate.schemas.keys import UNTAGGED, is_same_call

UNCLAIMED = ("expected", "rejected")
_ARRIVING = ("id", "cancel_on")
_LOOK_AGAIN_MS = 5


def take_requests(turn: Turn, address: str, fate: Fate | None) -> list[Request]:
    """Clear a free id's row. Gives the requests that came before its start, oldest first."""
    early = []
    if fate is not None:
        turn.fates.delete(address)
        early = fate.requests or []
    if address[UNTAGGED:] and (bare := turn.fates.get(address[:UNTAGGED])) and bare.requests:
        early += [each for each in bare.requests if each.tenant is None]
        bare.requests = [each for each in bare.requests if each.tenant is not None]
        turn.fates.put(address[:UNTAGGED], bare)
    return [replace(each, to=address, via="start") for each in early]


def owners(turn: Turn, bare: str) -> list[str]:
    """Where the tenants that have a start with this id have claimed it: the first two, at least.

    If none has, the addresses at which a start with it was rejected.
    """
    after, before = bare[:-1] + chr(ord(bare[-1]) - 1) + "~", bare + "~"
    fates = turn.fates.scan(after, CHUNK, before)
    waiting = [address for address, _ in turn.starts.scan(after, 2, before)]
    claimed = waiting + [address for address, it in fates if it.status not in UNCLAIMED]
    return claimed or [address for address, it in fates if it.status == "rejected"]


def on_claim_id(turn: Turn, claim: ClaimId) -> None:
    fate = turn.fates.get(claim.to)
    if source_repeats.came_before(turn, claim.to, claim.mark):
        turn.send(IdClaimed(claim.ref, "", fresh=False))
    elif fate is not None and fate.status == "elsewhere":
        turn.send(IdClaimed(claim.ref, fate.ref or "", fresh=False))
    elif (fate is not None and fate.status not in UNCLAIMED) or turn.starts.get(claim.to):
        turn.send(IdClaimed(claim.ref, claim.to, fresh=False))
    else:
        early = [replace(each, to=claim.ref) for each in take_requests(turn, claim.to, fate)]
        turn.fates.put(claim.to, Fate("elsewhere", ref=claim.ref))
        turn.send(IdClaimed(claim.ref, claim.ref, fresh=True, requests=early, identity=claim.to))


def on_release_id(turn: Turn, release: ReleaseId) -> None:
    fate = turn.fates.get(release.to)
    if fate is not None and fate.status == "elsewhere" and fate.ref == release.ref:
        turn.fates.delete(release.to)


def on_rejection(turn: Turn, note: NoteRejection) -> None:
    """Remember that intake rejected a start, for `describe` and `result`. Its id stays free."""
    fate = turn.fates.get(note.to) or Fate("expected")
    is_free = fate.status in UNCLAIMED and turn.starts.get(note.to) is None
    if is_free and not turn.is_closed(note.tenant):
        fate.status, fate.reason, fate.at_ms = "rejected", note.reason, turn.now_ms
        fate.workflow, fate.start_id, fate.tenant = note.workflow, note.start_id, note.tenant
        keep(turn, note.to, fate, turn.plan.keeps_ms(note.workflow))


def free_rejected(turn: Turn, address: str, ref: str) -> None:
    """Free the id, at another address, of a start that its home has rejected. Say why there."""
    turn.send(ReleaseId(address, ref))
    if (fate := turn.fates.get(ref)) is not None and fate.status == "rejected":
        reason = fate.reason or ""
        turn.send(NoteRejection(address, fate.workflow, fate.start_id, reason, fate.tenant))


def keep(turn: Turn, address: str, fate: Fate, for_ms: int | None) -> None:
    """Store a fate, to expire after `for_ms`, or never if that is None."""
    fate.expires_ms = None if for_ms is None else turn.now_ms + for_ms
    turn.fates.put(address, fate)
    if fate.expires_ms is not None:
        turn.forget("fates", address, fate.expires_ms)


def on_claim(turn: Turn, claim: Claim) -> None:
    """Give a free idempotency key to the claimant, or tell it who holds the key.

    Two claimants may take it from its holder: the debounced start that replaces the holder, which
    needs no answer, and a child that its parent's same call has started again.
    """
    holder = turn.claims.get(claim.to)
    if (
        holder is None
        or not (holder.holds or claim.peek)
        or holder.ref == claim.heir_of
        or (claim.child and is_same_call(claim.start_id, holder.start_id))
    ):
        if holder is None or not claim.peek:
            turn.claims.put(claim.to, Claimant(claim.ref, claim.start_id, holds=not claim.peek))
        if claim.heir_of is None:
            turn.send(Claimed(claim.ref))
    elif claim.heir_of is None:
        turn.send(Claimed(claim.ref, holder.start_id, holder.ref, holder.holds))


def on_await_claim(turn: Turn, ask: AwaitClaim) -> None:
    """Let a start claim its key once an earlier start with that key, at another home, has.

    Nobody waits for a start that itself waits so, or two could wait for each other.
    """
    row, fate = turn.starts.get(ask.to), turn.fates.get(ask.to)
    if row is not None and row.start.after is None and (row.pending or row.stage in _ARRIVING):
        turn.set_timer(ask, turn.now_ms + _LOOK_AGAIN_MS)
    elif fate is not None and fate.status == "elsewhere":
        turn.send(AwaitClaim(fate.ref or "", ask.ref, waited=True))
    elif row is None and (fate is None or fate.status == "expected") and not ask.waited:
        turn.set_deadline(replace(ask, waited=True), turn.now_ms)
    else:
        turn.send(MayClaim(ask.ref))


def on_release_claim(turn: Turn, release: ReleaseClaim) -> None:
    holder = turn.claims.get(release.to)
    if holder is None or holder.ref != release.ref:
        return
    if not release.leaves_trace:
        turn.claims.delete(release.to)
    elif holder.holds:
        turn.claims.put(release.to, replace(holder, holds=False))
