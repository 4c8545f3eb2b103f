"""Start ids and idempotency keys: each is claimed at one address, and the first claim wins.

If a start lives at its id's address, its own row is the claim. Otherwise it sends `ClaimId` there,
which leaves a pointer to its home. An idempotency key is claimed later, after debounce, and its
holder is a row of `claims`.

Invariants:
- An id or key has at most one holder, and only that holder can release it.
- An id is held until its start's fate is forgotten. An id that was only asked about, or whose start
  intake rejected, is free.
- A key is held as long, unless its start never runs: then it is released at once.
"""

from msgspec.structs import replace

from tidegate.processors.rows import Claimant, Fate
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import (
    Claim,
    Claimed,
    ClaimId,
    IdClaimed,
    NoteRejection,
    ReleaseClaim,
    ReleaseId,
    Request,
)
from tidegate.schemas.keys import is_same_call

UNCLAIMED = ("expected", "rejected")


def early_requests(fate: Fate | None) -> list[Request]:
    """The requests that came before their start."""
    if fate is None:
        return []
    return [*([fate.cancel] if fate.cancel else []), *(fate.requests or [])]


def on_claim_id(turn: Turn, claim: ClaimId) -> None:
    fate = turn.fates.get(claim.to)
    if fate is not None and fate.status == "elsewhere":
        turn.send(IdClaimed(claim.ref, fate.ref or "", fresh=False))
    elif (fate is not None and fate.status not in UNCLAIMED) or turn.starts.get(claim.to):
        turn.send(IdClaimed(claim.ref, claim.to, fresh=False))
    else:
        turn.fates.put(claim.to, Fate("elsewhere", ref=claim.ref))
        early = [replace(each, to=claim.ref, via="start") for each in early_requests(fate)]
        turn.send(IdClaimed(claim.ref, claim.ref, fresh=True, requests=early, identity=claim.to))


def on_release_id(turn: Turn, release: ReleaseId) -> None:
    fate = turn.fates.get(release.to)
    if fate is not None and fate.status == "elsewhere" and fate.ref == release.ref:
        turn.fates.delete(release.to)


def on_rejection(turn: Turn, note: NoteRejection) -> None:
    """Remember that intake rejected a start, for `describe` and `result`. Its id stays free."""
    fate = turn.fates.get(note.to) or Fate("expected")
    if fate.status in UNCLAIMED and turn.starts.get(note.to) is None:
        fate.status, fate.reason, fate.at_ms = "rejected", note.reason, turn.now_ms
        fate.workflow, fate.start_id, fate.tenant = note.workflow, note.start_id, note.tenant
        keep(turn, note.to, fate, turn.plan.keep_runs_ms)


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
        or holder.ref == claim.heir_of
        or (claim.child and is_same_call(claim.start_id, holder.start_id))
    ):
        turn.claims.put(claim.to, Claimant(claim.ref, claim.start_id))
        if claim.heir_of is None:
            turn.send(Claimed(claim.ref))
    elif claim.heir_of is None:
        turn.send(Claimed(claim.ref, holder.start_id, holder.ref))


def on_release_claim(turn: Turn, release: ReleaseClaim) -> None:
    holder = turn.claims.get(release.to)
    if holder is not None and holder.ref == release.ref:
        turn.claims.delete(release.to)
