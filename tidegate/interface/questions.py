"""What a handle asks of the nodes, again and again until they have the answer."""

from typing import Any, NamedTuple

from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.records import AMBIGUOUS, ControlRecord, Reply


class StartName(NamedTuple):
    """A start, as a request names it. Its `tenant` is None if that is not known."""

    workflow: str
    start_id: str
    tenant: str | None


class Question:
    """For a start's result. It is answered when the start has ended."""

    awaited = "result"

    def __init__(self, start: StartName) -> None:
        self.start = start

    def record(self, request_id: str) -> ControlRecord:
        workflow, start_id, tenant = self.start
        return ControlRecord(
            "result", request_id, tenant=tenant, workflow=workflow, start_id=start_id
        )

    def answer_in(self, reply: Reply) -> dict[str, Any] | None:
        """None if the question should be put again."""
        if reply.status == "rejected" and reply.result == AMBIGUOUS:
            raise InvalidInput(f"start {reply.reason}")
        return dict(reply.result) if reply.status == "confirmed" else None
