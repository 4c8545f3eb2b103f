"""What a run's page asks for beside its description: a whole step, forms, and their sending."""

import asyncio
from typing import Literal

import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from tidegate.console.exchange import TargetQuery, body_of, checked, json_reply, query_of
from tidegate.console.forms import form_of
from tidegate.console.nodes import PATIENCE_S, Nodes
from tidegate.console.server import refusal
from tidegate.console.values import shown, whole_step
from tidegate.interface.sealed_inputs import seal_input
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.json_records import UNREADABLE, explain
from tidegate.schemas.limits import check_name

Op = Literal["signal", "update"]
_UPDATE_PATIENCE_S = PATIENCE_S - 1  # so that a run that is not listening is not blamed on a node


class StepQuery(Struct, forbid_unknown_fields=True):
    run_id: str
    step: str


class FormQuery(Struct, forbid_unknown_fields=True):
    workflow: str
    op: Op
    name: str


class FilledForm(TargetQuery):
    op: Op
    name: str
    payload: str  # JSON text
    id: str  # the same when it is sent again for want of an answer


class RunApi:
    def __init__(self, catalog: Catalog, nodes: Nodes) -> None:
        self._catalog, self._nodes = catalog, nodes

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/step", self.step),
            web.get("/api/form", self.form),
            web.post("/api/message", self.message),
        ]

    async def step(self, request: web.Request) -> web.Response:
        query = query_of(request, StepQuery)
        if (found := await self._nodes.describe(checked(self._catalog, "describe", query))) is None:
            return refusal(404, "not_found", "the nodes know nothing of this run")
        return json_reply(whole_step(found["step"]))

    async def form(self, request: web.Request) -> web.Response:
        """Of a name that only the nodes' code declares, it is one field of JSON."""
        query = query_of(request, FormQuery)
        workflow = self._catalog.workflows.get(query.workflow)
        types = workflow and (workflow.signals if query.op == "signal" else workflow.updates)
        return json_reply(form_of((types or {}).get(query.name)))

    async def message(self, request: web.Request) -> web.Response:
        form = await body_of(request, FilledForm)
        own = {"id": f"console-{check_name('id', form.id)}", "payload": _parsed(form.payload)}
        record = checked(self._catalog, form.op, form, by="console", **own)
        seal_input(self._catalog, record)
        try:
            async with asyncio.timeout(_UPDATE_PATIENCE_S if form.op == "update" else None):
                reply = await self._nodes.act(record)
        except TimeoutError:
            message = (
                "the run has not answered yet, and may still take the update; "
                "send it again unchanged to go on waiting, which does not double it"
            )
            return refusal(504, "pending", message)
        if reply.status != "confirmed":
            return refusal(409, reply.status, reply.reason or reply.status)
        return json_reply({"result": shown(reply.result)})


def _parsed(text: str) -> Raw:
    try:
        return msgspec.json.decode(text, type=Raw)
    except UNREADABLE as error:
        raise InvalidInput(explain("the payload", error)) from None
