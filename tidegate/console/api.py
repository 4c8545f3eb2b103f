"""What the page reads and asks for, as JSON."""

import asyncio
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from tidegate.console.activity import Activity
from tidegate.console.declared import declared
from tidegate.console.following import now_ms
from tidegate.console.letters import MOST_LETTERS, Letters
from tidegate.console.nodes import Nodes
from tidegate.console.server import refusal
from tidegate.console.values import described, without_secrets
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import NO_TENANT
from tidegate.schemas.limits import check_name
from tidegate.schemas.records import ControlRecord
from tidegate.topology.intake.requests import command_for
from tidegate.topology.intake.starts import Starter

T = TypeVar("T")
Offset = Annotated[int, Meta(ge=0, lt=2**62)]


class TargetQuery(Struct, forbid_unknown_fields=True, kw_only=True):
    run_id: str | None = None
    workflow: str | None = None
    start_id: str | None = None
    tenant: str | None = None


class ListQuery(Struct, forbid_unknown_fields=True):
    kind: str
    workflow: str | None = None
    status: str | None = None
    tenant: str | None = None
    cursor: str | None = None
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class Action(TargetQuery):
    op: Literal["cancel", "terminate", "pause", "unpause", "restart", "resume", "release_budget"]
    generation: int | None = None
    reason: str | None = None
    from_step: str | None = None
    budget: str | None = None


class RetryRequest(Struct, forbid_unknown_fields=True):
    places: Annotated[list[tuple[Offset, Offset]], Meta(min_length=1, max_length=MOST_LETTERS)]


class Api:
    def __init__(
        self, catalog: Catalog, nodes: Nodes, activity: Activity, letters: Letters
    ) -> None:
        self._catalog, self._declared = catalog, declared(catalog)
        self._nodes, self._activity, self._letters = nodes, activity, letters

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/app", self.app),
            web.get("/api/members", self.members),
            web.get("/api/counts", self.counts),
            web.get("/api/activity", self.activity),
            web.get("/api/list", self.page),
            web.get("/api/describe", self.describe),
            web.get("/api/search", self.search),
            web.get("/api/dead-letters", self.dead_letters),
            web.post("/api/dead-letters/retry", self.retry),
            web.post("/api/act", self.act),
        ]

    async def app(self, _request: web.Request) -> web.Response:
        return _json({**self._declared, "now": now_ms()})

    async def members(self, _request: web.Request) -> web.Response:
        members = await self._nodes.members()
        workers = [{"host": each.host, "info": asdict(each.info)} for each in members.workers]
        return _json({"nodes": list(map(asdict, members.nodes)), "workers": workers})

    async def counts(self, _request: web.Request) -> web.Response:
        counts, pauses = await asyncio.gather(*map(self._nodes.items, ("counts", "pauses")))
        return _json({"counts": counts, "pauses": pauses})

    async def activity(self, request: web.Request) -> web.Response:
        workflow = _query(request, TargetQuery).workflow
        notes = self._activity.notes(10, workflow=workflow)
        return _json({**self._activity.series(now_ms(), workflow), "notes": notes})

    async def page(self, request: web.Request) -> web.Response:
        page = await self._nodes.page(self._checked("list", _query(request, ListQuery)))
        return _json(without_secrets(page))

    async def describe(self, request: web.Request) -> web.Response:
        found = await self._nodes.describe(self._checked("describe", _query(request, TargetQuery)))
        if found is None:
            return refusal(404, "not_found", "the nodes know nothing of this id")
        notes = self._activity.notes(50, subject=found.get("run_id") or found["start_id"])
        return _json({**described(found), "notes": notes})

    async def search(self, request: web.Request) -> web.Response:
        text = check_name("the id", request.query.get("q", "").strip())
        tenant = request.query.get("tenant") or None
        found, ambiguous = await self._nodes.search(text, tenant and check_name("tenant", tenant))
        return _json({"items": [described(each) for each in found], "ambiguous": ambiguous})

    async def dead_letters(self, _request: web.Request) -> web.Response:
        return _json(await self._letters.latest())

    async def retry(self, request: web.Request) -> web.Response:
        return _json(await self._letters.retry((await _body(request, RetryRequest)).places))

    async def act(self, request: web.Request) -> web.Response:
        action = await _body(request, Action)
        reply = await self._nodes.act(self._checked(action.op, action, by="console"))
        if reply.status != "confirmed":
            return refusal(409, reply.status, reply.reason or reply.status)
        return _json({"result": reply.result})

    def _checked(self, op: str, given: Struct, **more: str) -> ControlRecord:
        """By the nodes' own rules, or a mistyped address would leave a dead letter per refresh."""
        fields: dict[str, Any] = {**asdict(given), **more, "op": op}
        if fields.get("start_id"):  # a page's link names the start's tenant, if it has one
            fields["tenant"] = fields["tenant"] or NO_TENANT
        command_for(
            self._catalog, Starter(self._catalog), ControlRecord(**fields, id="check"), 0, 0
        )
        return ControlRecord(**fields)


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def _query(request: web.Request, kind: type[T]) -> T:
    try:
        given = {name: text for name, text in request.query.items() if text}
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"the query cannot be used: {error}") from None


async def _body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"the request cannot be used: {error}") from None
