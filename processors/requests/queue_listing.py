"""`list` of the keys that have a queue, and of one key's queue and fair shares."""

from collections.abc import Iterator

from tidegate.processors import limit_names
from tidegate.processors.permits import buckets, shares
from tidegate.processors.requests import pages, permit_waits
from tidegate.processors.requests.pages import Json, Page
from tidegate.processors.rows import Ticket
from tidegate.processors.tables import group_of_key
from tidegate.processors.tickets import parse_step_ticket, run_id_of
from tidegate.processors.turn import CHUNK, SHARE, Turn
from tidegate.schemas.commands import Filters, Request
from tidegate.schemas.keys import bucket, control_of, covers
from tidegate.schemas.tasks import PART

_PAST_GROUPS = "\x1e"  # after a bucket's address: past its queue, its lines and its oversize


def keys(turn: Turn, request: Request, found: Page) -> Page:
    """Longest queue first. It looks at every key that has one, in as many turns as that takes."""
    if request.filters and request.filters.key is not None:
        return _one_key(turn, request)
    longest, reached, most = {}, None, turn.work + SHARE
    for address, readable, row in _crowded(turn, request, *(found.reached or ("", ""))):
        if readable is not None:
            longest[f"{2**48 - turn.buckets[address].waiting:013x}{address}"] = address, readable
        if turn.work >= most:
            reached = [address, row]
            break
    top = sorted(key for key in longest if key > request.cursor)[: request.limit + 1]
    page = pages.sorted_page(request, {key: _summary(turn, *longest[key]) for key in top})
    return Page(sorted(found.items + page.items)[: request.limit + 1], reached=reached)


def _summary(turn: Turn, address: str, readable: str) -> Json:
    return permit_waits.summary(turn, readable, turn.buckets[address])


def _one_key(turn: Turn, request: Request) -> Page:
    address = buckets.stored_at(readable := _named(turn, request))
    if turn.buckets.get(address) is None:
        return Page()
    return pages.sorted_page(request, {address: _summary(turn, address, readable)})


def _crowded(
    turn: Turn, request: Request, address: str, row: str
) -> Iterator[tuple[str, str | None, str]]:
    """Each key that is looked at, with its readable address if it fits.

    While a long queue is searched for the tenant, its key comes with the row that was reached.
    """
    if row and (readable := turn.crowded.get(address)) is not None:
        yield from _search(turn, request, address, readable, row)
    while rows := turn.crowded.scan(address, CHUNK):
        for address, readable in rows:
            if not limit_names.is_listed(turn, request, control_of(address)):
                yield address, None, ""
            elif request.tenant is None:
                yield address, readable, ""
            else:
                yield from _search(turn, request, address, readable, address)


def _search(
    turn: Turn, request: Request, address: str, readable: str, row: str
) -> Iterator[tuple[str, str | None, str]]:
    while rows := turn.queue.table.scan(row, CHUNK, address + _PAST_GROUPS):
        turn.work += 1
        if any(covers(request.tenant, ticket.tenant) for _, ticket in rows):
            yield address, readable, ""
            return
        yield address, None, (row := rows[-1][0])
    yield address, None, ""


def _named(turn: Turn, request: Request) -> str:
    filters = request.filters or Filters()
    return bucket(turn.plan.stored_name(filters.limit_name or ""), filters.key)


def queue(turn: Turn, request: Request) -> Page:
    """Those who are next come first. The rest of each fair share follows, and then the oversize."""
    address = buckets.stored_at(_named(turn, request))

    def show(key: str, ticket: Ticket) -> Json | None:
        line = turn.lines.get(group_of_key(key)) if ticket.share is not None else None
        if line is not None and line.first == ticket.rank + ticket.id:
            return None  # it stands in the bucket's own queue too
        if not _fits(request, ticket):
            return None
        step = parse_step_ticket(ticket.id)
        return {
            "run_id": run_id_of(ticket.id),
            "workflow": ticket.workflow,
            "tenant": ticket.tenant,
            "step": step and step.wait.partition(PART)[0],
            "cost": ticket.cost,
            "share": ticket.share,
        }

    return pages.walk(turn, turn.queue.table, request, show, (address, address + _PAST_GROUPS))


def fair_shares(turn: Turn, request: Request) -> Page:
    """In the order of their turns. A share that waits at several priorities comes once for each."""
    address = buckets.stored_at(_named(turn, request))

    def show(_: str, ticket: Ticket) -> Json | None:
        if ticket.share is None or not _fits(request, ticket):
            return None
        waiting = shares.waiting(turn, address, ticket.share)
        return {"share": ticket.share, "weight": ticket.weight, "waiting": waiting}

    if (row := turn.buckets.get(address)) is None or not row.fair:
        return Page()
    return pages.walk(turn, turn.queue.table, request, show, (address, address + "\x01"))


def _fits(request: Request, ticket: Ticket) -> bool:
    return request.workflow in (None, ticket.workflow) and covers(request.tenant, ticket.tenant)
