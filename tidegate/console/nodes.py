"""The console's questions and requests to the nodes. Replies are never decrypted."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from secrets import token_hex
from typing import Any

import msgspec
from msgspec.json import encode

from tidegate.client.session import Session
from tidegate.console.sharing import Shared, in_thread
from tidegate.console.spellings import comma_parts, value_of
from tidegate.interface import bulk
from tidegate.interface.publishing import json_of
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.errors import InvalidInput, TidegateError
from tidegate.schemas.key_values import is_key_text
from tidegate.schemas.keys import covers, is_run_id
from tidegate.schemas.records import AMBIGUOUS, ControlRecord, Reply
from tidegate.topology.kafka.members import Members, live_members

Json = dict[str, Any]

PATIENCE_S = 8.0  # of a browser
_LONG_PATIENCE_S = 50.0  # for an erase, or for many requests at once
_REPLY_S = 60.0  # a question waits its turn behind the nodes' backlog, and is not put again
_MOST_PAGES = 4  # asked for one page of a list whose filter few rows pass
_FILL_S = 1.0  # after which such a page goes out as it is
_SURVEYS = ("keys", "totals", "errors")  # lists for which the nodes may read many rows


class NoNode(TidegateError):
    """Kafka answers, but no node does."""


class Nodes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._answers = Shared(1.0)
        self._surveys = Shared(1.0, rest_factor=8)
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
        shared = self._surveys if request.kind in _SURVEYS else self._answers
        async with self._answering():
            return await shared.get(encode(request), lambda: self._fill(request))

    async def fresh_page(self, request: ControlRecord) -> Json:
        async with self._answering():
            return _result(await self._ask(request))

    async def items(self, kind: str) -> list[Json]:
        items: list[Json] = (await self.page(ControlRecord("list", kind=kind, limit=1000)))["items"]
        return items

    async def describe(self, request: ControlRecord) -> Json | None:
        async with self._answering():
            reply = await self._answers.get(encode(request), lambda: self._ask(request))
        return None if reply.status == "not_found" else _result(reply)

    async def describe_with_all_holders(self, request: ControlRecord) -> Json | None:
        """Nodes hide other tenants' holders from a request that names a tenant.

        So the tenant is named only where it takes that to tell whose start is meant. Without
        a tenant, it is the start that has none, or else the only one that has the id.
        """
        try:
            found = await self.describe(msgspec.structs.replace(request, tenant=None))
        except InvalidInput:  # several tenants have the id
            if (found := await self.describe(request)) is None and not request.tenant:
                raise
            return found
        if found is None or covers(request.tenant or None, found["tenant"]):
            return found
        return await self.describe(request)

    async def search(self, text: str, tenant: str | None) -> tuple[list[Json], bool]:
        """What has this id or key, and whether some workflow has it for several tenants.

        Start ids and idempotency keys are a workflow's own, so each workflow is asked: those of
        the console's code, and those that only the nodes have.
        """
        if is_run_id(text) and (run := await self.describe(ControlRecord("describe", run_id=text))):
            return [{**run, "matched": "run id"}], False
        declared, asks = self._session.catalog.workflows, []
        deployed = {name for node in (await self.members()).nodes for name in node.workflows}
        for name in sorted(deployed | declared.keys()):
            ask = partial(ControlRecord, "describe", tenant=tenant, workflow=name)
            asks.append(("start id", ask(start_id=text)))
            for parts in _readings(declared.get(name), text):
                key = json_of("idempotency key", parts)
                asks.append(("idempotency key", ask(idempotency_key=key)))
        async with self._answering():
            replies = await asyncio.gather(*(self._ask(record) for _, record in asks))
        found = [
            {**reply.result, "matched": matched}
            for (matched, _), reply in zip(asks, replies, strict=True)
            if reply.status == "confirmed"
        ]
        return found, any(reply.result == AMBIGUOUS for reply in replies)

    async def act(self, request: ControlRecord) -> Reply:
        async with self._acting(_LONG_PATIENCE_S if request.op == "erase" else PATIENCE_S):
            return await self._ask(request)

    async def act_on_all(self, requests: list[ControlRecord]) -> list[Reply]:
        async def send(request: ControlRecord) -> Reply:
            return bulk.refusal_of(request.op, request.start_id) or await self._ask(request)

        async with self._acting(_LONG_PATIENCE_S):
            return await bulk.send_all(requests, send)

    @asynccontextmanager
    async def _acting(self, patience_s: float) -> AsyncIterator[None]:
        try:
            async with self._answering(patience_s, ". The request may still act"):
                yield
        finally:
            self._answers.forget()
            self._surveys.forget()

    async def _fill(self, request: ControlRecord) -> Json:
        items: list[Json] = []
        limit, cursor = request.limit or 1, request.cursor
        enough_at = time.monotonic() + _FILL_S
        for _ in range(_MOST_PAGES):
            rest = msgspec.structs.replace(request, limit=limit - len(items), cursor=cursor)
            page = _result(await self._ask(rest))
            items, cursor = items + page["items"], page["cursor"]
            if cursor is None or len(items) >= limit or time.monotonic() > enough_at:
                break
        return {"items": items, "cursor": cursor}

    @asynccontextmanager
    async def _answering(
        self, patience_s: float = PATIENCE_S, warning: str = ""
    ) -> AsyncIterator[None]:
        # Requests would pile up on the topic, and act long after whoever sent them had left.
        if not (nodes := (await self.members()).nodes):
            raise NoNode("no node is running; start one with `tidegate node APP`")
        try:
            async with asyncio.timeout(patience_s):
                yield
        except TimeoutError:
            lag = sum(sum(node.lag.values()) for node in nodes)
            cause = f"they have {lag:,} records to read first" if lag else "one may have stopped"
            if any(node.restoring for node in nodes):
                cause = "they are restoring their state"
            raise NoNode(f"the nodes took over {patience_s:g} s; {cause}{warning}") from None

    async def _ask(self, request: ControlRecord) -> Reply:
        record = msgspec.structs.replace(request, id=request.id or f"console-{token_hex(10)}")
        key = record.run_id or record.start_id or record.workflow or record.id or ""
        async with asyncio.timeout(_REPLY_S):
            return await asyncio.wrap_future(self._session.request(key, record))


def _result(reply: Reply) -> Json:
    if reply.status != "confirmed":
        raise InvalidInput(reply.reason or reply.status)
    result: Json = reply.result
    return result


def _readings(workflow: Workflow[Any, Any] | None, text: str) -> list[object]:
    """The idempotency keys that the text may stand for. The first is the text itself."""
    if workflow and not workflow.idempotency_key:
        return []
    readers = [workflow.idempotency_key] if workflow and workflow.idempotency_key else []
    value = msgspec.json.decode(text) if is_key_text(text) else value_of(text, readers)
    if workflow is None and value == text and "," in text:
        return [text, comma_parts(text)]
    return [text] if value == text else [text, value]
