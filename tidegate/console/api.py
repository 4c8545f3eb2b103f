"""What the page reads and asks for, as JSON."""

import asyncio
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from tidegate.console.activity import Activity
from tidegate.console.declared import declared
from tidegate.console.exchange import TargetQuery, body_of, checked, json_reply, query_of
from tidegate.console.following import now_ms
from tidegate.console.letters import MOST_LETTERS, Letters
from tidegate.console.nodes import Nodes
from tidegate.console.server import refusal
from tidegate.console.values import described
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.limits import check_name

Offset = Annotated[int, Meta(ge=0, lt=2**62)]


class Action(TargetQuery):
    op: Literal[
        "cancel", "terminate", "restart", "resume", "release_budget",
        "pause", "unpause", "set_limit", "reset_limit", "erase",
    ]  # fmt: skip
    generation: int | None = None
    reason: str | None = None
    from_step: str | None = None
    budget: str | None = None
    name: str | None = None
    key: str | None = None
    limit: int | None = None
    duration: str | None = None
    accept_divergence: bool | None = None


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
            web.get("/api/describe", self.describe),
            web.get("/api/search", self.search),
            web.get("/api/dead-letters", self.dead_letters),
            web.post("/api/dead-letters/retry", self.retry),
            web.post("/api/act", self.act),
        ]

    async def app(self, _request: web.Request) -> web.Response:
        return json_reply({**self._declared, "now": now_ms()})

    async def members(self, _request: web.Request) -> web.Response:
        members = await self._nodes.members()
        workers = [{"host": each.host, "info": asdict(each.info)} for each in members.workers]
        return json_reply({"nodes": list(map(asdict, members.nodes)), "workers": workers})

    async def counts(self, _request: web.Request) -> web.Response:
        counts, pauses = await asyncio.gather(*map(self._nodes.items, ("counts", "pauses")))
        return json_reply({"counts": counts, "pauses": pauses})

    async def activity(self, request: web.Request) -> web.Response:
        workflow = query_of(request, TargetQuery).workflow
        return json_reply({"notes": self._activity.notes(6, workflow=workflow)})

    async def describe(self, request: web.Request) -> web.Response:
        record = checked(self._catalog, "describe", query_of(request, TargetQuery))
        found = await self._nodes.describe_with_all_holders(record)
        if found is None:
            return refusal(404, "not_found", "the nodes know nothing of this id")
        notes = self._activity.notes(50, subject=found.get("run_id") or found["start_id"])
        return json_reply({**described(found), "notes": notes})

    async def search(self, request: web.Request) -> web.Response:
        """Spaces around the text count, unless nothing has them: ids are often pasted."""
        text, tenant = request.query.get("q", ""), request.query.get("tenant") or None
        tenant = tenant and check_name("tenant", tenant)
        for spelling in dict.fromkeys((text.strip("\t\r\n"), text.strip() or text)):
            found, ambiguous = await self._nodes.search(check_name("the id", spelling), tenant)
            if found or ambiguous:
                break
        return json_reply({"items": [described(each) for each in found], "ambiguous": ambiguous})

    async def dead_letters(self, _request: web.Request) -> web.Response:
        return json_reply(await self._letters.latest())

    async def retry(self, request: web.Request) -> web.Response:
        return json_reply(await self._letters.retry((await body_of(request, RetryRequest)).places))

    async def act(self, request: web.Request) -> web.Response:
        action = await body_of(request, Action)
        reply = await self._nodes.act(checked(self._catalog, action.op, action, by="console"))
        if reply.status != "confirmed":
            return refusal(409, reply.status, reply.reason or reply.status)
        return json_reply({"result": reply.result})
