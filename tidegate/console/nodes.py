"""The console's questions and requests to the nodes. Replies are never decrypted."""

import asyncio
from secrets import token_hex
from typing import Any

import msgspec

from tidegate.client.session import Session
from tidegate.console.sharing import Shared, in_thread
from tidegate.publishing import json_of
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.errors import InvalidInput, TidegateError
from tidegate.schemas.keys import is_run_id
from tidegate.schemas.records import ControlRecord, Reply
from tidegate.topology.members import Members, live_members

Json = dict[str, Any]

PATIENCE_S = 8.0
_MOST_PAGES = 4  # asked for one page of a list whose filter few rows pass


class NoNode(TidegateError):
    """Kafka answers, but no node does."""


class Nodes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._answers = Shared(1.0)
        self._roster = Shared(2.0)

    async def members(self) -> Members:
        cluster = self._session.cluster
        try:
            async with asyncio.timeout(PATIENCE_S):
                return await self._roster.get(
                    "members", lambda: in_thread(live_members, cluster.app_name, cluster.settings)
                )
        except TimeoutError:
            raise TidegateError(
                f"Kafka at {cluster.settings.bootstrap} does not answer; check that it is up"
            ) from None

    async def page(self, request: ControlRecord) -> Json:
        return await self._answers.get(msgspec.json.encode(request), lambda: self._fill(request))

    async def items(self, kind: str) -> list[Json]:
        items: list[Json] = (await self.page(ControlRecord("list", kind=kind, limit=1000)))["items"]
        return items

    async def describe(self, request: ControlRecord) -> Json | None:
        reply = await self._answers.get(msgspec.json.encode(request), lambda: self._ask(request))
        return None if reply.status == "not_found" else _result(reply)

    async def search(self, text: str) -> list[Json]:
        """Start ids and idempotency keys are a workflow's own, so each workflow is asked."""
        asks = {("run id", ""): ControlRecord("describe", run_id=text)} if is_run_id(text) else {}
        for name, workflow in self._session.catalog.workflows.items():
            asks["start id", name] = ControlRecord("describe", workflow=name, start_id=text)
            if workflow.idempotency_key:
                key = json_of("idempotency key", _key_parts(workflow, text))
                asks["idempotency key", name] = ControlRecord(
                    "describe", workflow=name, idempotency_key=key
                )
        replies = await asyncio.gather(*map(self._ask, asks.values()))
        return [
            {**reply.result, "matched": matched}
            for (matched, _), reply in zip(asks, replies, strict=True)
            if reply.status == "confirmed"
        ]

    async def act(self, request: ControlRecord) -> Reply:
        try:
            return await self._ask(request)
        finally:
            self._answers.forget()

    async def _fill(self, request: ControlRecord) -> Json:
        items: list[Json] = []
        limit, cursor = request.limit or 1, request.cursor
        for _ in range(_MOST_PAGES):
            rest = msgspec.structs.replace(request, limit=limit - len(items), cursor=cursor)
            page = _result(await self._ask(rest))
            items, cursor = items + page["items"], page["cursor"]
            if cursor is None or len(items) >= limit:
                break
        return {"items": items, "cursor": cursor}

    async def _ask(self, request: ControlRecord) -> Reply:
        # Requests would pile up on the topic, and act long after whoever sent them had left.
        if not (await self.members()).nodes:
            raise NoNode("no node is running; start one with `tidegate node APP`")
        record = msgspec.structs.replace(request, id=f"console-{token_hex(10)}")
        key = record.run_id or record.start_id or record.workflow or record.id or ""
        try:
            async with asyncio.timeout(PATIENCE_S):
                if self._session.is_ready("controls"):
                    return await asyncio.wrap_future(self._session.request(key, record))
                reply = await in_thread(self._session.request, key, record)
                return await asyncio.wrap_future(reply)
        except TimeoutError:
            acts = record.op not in ("list", "describe")
            raise NoNode(
                f"no node answered within {PATIENCE_S:g} s; they may be restoring or far behind"
                + (". The request may still act" if acts else "")
            ) from None


def _result(reply: Reply) -> Json:
    if reply.status != "confirmed":
        raise InvalidInput(reply.reason or reply.status)
    result: Json = reply.result
    return result


def _key_parts(workflow: Workflow[Any, Any], text: str) -> object:
    """A key of several fields is written as a JSON array, or with commas between its parts."""
    paths = workflow.idempotency_key.paths if workflow.idempotency_key else ()
    if len(paths) == 1:
        return text
    try:
        return msgspec.json.decode(text, type=list[str | int | float | bool])
    except msgspec.DecodeError:
        return [part.strip() for part in text.split(",")] if paths else text
