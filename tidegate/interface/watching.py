"""What `handle.watch()` yields, and the questions that it puts to the nodes."""

from typing import Any, NamedTuple

import msgspec

from tidegate.interface.questions import Question
from tidegate.schemas.errors import TidegateError
from tidegate.schemas.keys import NO_TENANT
from tidegate.schemas.records import ControlRecord, Reply


class RunStatus(NamedTuple):
    """`state` is as `describe` gives it. `progress` is None until the run has reported some."""

    state: str
    progress: Any


class WatchQuestion(Question):
    """Each question names what the last answer told of, which may stand for the first start."""

    awaited = "news"
    _found: dict[str, Any] | None = None

    @property
    def ended(self) -> bool:
        return self._found is not None and self._found["ended"]

    def record(self, request_id: str) -> ControlRecord:
        record = super().record(request_id)
        record.op = "watch"
        if (found := self._found) is not None:
            record.run_id, record.start_id = found["run_id"], found["start_id"]
            record.tenant, record.cursor = found["tenant"] or NO_TENANT, found["cursor"]
        return record

    def answer_in(self, reply: Reply) -> dict[str, Any] | None:
        if reply.status == "not_found" and self._found is not None:
            raise TidegateError(
                f"start {self.start.start_id!r} of {self.start.workflow!r} is no longer kept: it "
                "ended over keep_runs ago, or its tenant was erased"
            )
        return super().answer_in(reply)

    def take(self, found: dict[str, Any]) -> RunStatus | None:
        """Go on from an answer. None if its state and progress are those of the last."""
        last, self._found = self._found, found
        status = _status(found)
        is_same = last and msgspec.json.encode(_status(last)) == msgspec.json.encode(status)
        return None if is_same else status


def _status(found: dict[str, Any]) -> RunStatus:
    return RunStatus(found["state"], found["progress"])
