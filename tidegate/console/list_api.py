"""The API's routes for the nodes' lists, and for acting on all that a list holds."""

import asyncio
import time
from collections import Counter
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from tidegate.console.exchange import TargetQuery, body_of, checked, json_reply, query_of
from tidegate.console.nodes import Json, Nodes
from tidegate.console.values import without_secrets
from tidegate.interface import bulk
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.records import ControlRecord

MOST_MATCHED = 50_000
_MATCHING_S = 30.0
Op = Literal["cancel", "restart"]


class ListQuery(Struct, forbid_unknown_fields=True, kw_only=True):
    kind: str
    workflow: str | None = None
    status: str | None = None
    tenant: str | None = None
    key: str | None = None
    labels: str | None = None  # JSON
    since: str | None = None
    until: str | None = None
    error_group: str | None = None
    name: str | None = None
    cursor: str | None = None
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class MatchQuery(ListQuery):
    op: Op


class BulkTarget(TargetQuery):
    generation: int | None = None


class BulkAction(Struct, forbid_unknown_fields=True):
    op: Op
    targets: Annotated[list[BulkTarget], Meta(max_length=bulk.AT_ONCE)]
    reason: str | None = None


class ListApi:
    def __init__(self, catalog: Catalog, nodes: Nodes) -> None:
        self._catalog, self._nodes = catalog, nodes

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/list", self.page),
            web.get("/api/matching", self.matching),
            web.post("/api/act-on-all", self.act_on_all),
        ]

    async def page(self, request: web.Request) -> web.Response:
        query = query_of(request, ListQuery)
        page = await self._nodes.page(checked(self._catalog, "list", query))
        if query.kind == "queue":
            page = page | {"items": await asyncio.gather(*map(self._with_start, page["items"]))}
        return json_reply(without_secrets(page))

    async def _with_start(self, waiter: Json) -> Json:
        """A limit knows a start only by the run that it is to become. Its home knows the rest."""
        ask = ControlRecord("describe", run_id=waiter["run_id"])
        found = None if waiter["step"] else await self._nodes.describe(ask)
        if found is None:
            return waiter
        names = found.keys() & {"state", "start_id", "sent_at", "generation"}
        return waiter | {"run_id": found.get("run_id")} | {name: found[name] for name in names}

    async def matching(self, request: web.Request) -> web.Response:
        """The targets for `act_on_all`, the oldest run first, and whether there are more."""
        query = query_of(request, MatchQuery)
        if query.kind == "runs" and query.status in (None, *bulk.STATES[query.op]):
            query.status = query.status or bulk.STATES[query.op][0]
        elif (query.op, query.kind) != ("cancel", "waiting"):
            raise InvalidInput(f"{query.op} does not act on {query.status or query.kind}")
        record = checked(self._catalog, "list", query, limit=1000, cursor=None)
        targets: list[Json] = []
        enough_at = time.monotonic() + _MATCHING_S
        while True:
            page = await self._nodes.fresh_page(record)
            targets += [bulk.target_of(it) | {"tenant": it["tenant"]} for it in page["items"]]
            record = replace(record, cursor=page["cursor"])
            if not record.cursor or len(targets) >= MOST_MATCHED or time.monotonic() > enough_at:
                return json_reply({"targets": targets[::-1], "more": record.cursor is not None})

    async def act_on_all(self, request: web.Request) -> web.Response:
        action = await body_of(request, BulkAction)
        how = {"by": "console", "reason": action.reason}
        records = [checked(self._catalog, action.op, each, **how) for each in action.targets]
        replies = await self._nodes.act_on_all(records)
        refusals = (each.reason for each in replies if each.status in ("rejected", "not_found"))
        statuses = Counter(each.status for each in replies)
        return json_reply(without_secrets({"statuses": statuses, "refusal": next(refusals, None)}))
