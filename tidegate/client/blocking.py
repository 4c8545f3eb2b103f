"""`Client`."""

import builtins
import time
from typing import Any

from tidegate.client.base import AnswerWait, BaseClient, time_to_connect
from tidegate.client.sending import NotAcknowledged
from tidegate.interface.base import Keyed
from tidegate.interface.blocking import BlockingCalls
from tidegate.interface.handles import opened_reply, seconds
from tidegate.interface.outcomes import Outcomes, Since
from tidegate.interface.questions import Question
from tidegate.schemas.durations import Duration
from tidegate.schemas.records import ControlRecord, Reply


class Client(BaseClient, BlockingCalls):
    """Publishes to an app and reads from it. Threads may share one. It connects on first use.

    What is not given comes from TIDEGATE_BROKERS, TIDEGATE_KAFKA_CONFIG and
    TIDEGATE_SCHEMA_REGISTRY. With `producer=`, starts and events go into that producer's open
    transaction, and count once it commits; ops are sent at once, outside it.
    """

    def close(self) -> None:
        self._session.close()

    def outcomes(
        self, group: str | None = None, since: Since = "beginning", timeout: Duration | None = None
    ) -> Outcomes:
        """Committed outcomes, until none has come for `timeout`.

        A `group` goes on where it left off, and its readers share the partitions. `since` is
        "beginning", "now" or a time; for a group it counts only the first time.
        """
        timeout_s = seconds(timeout)
        opening = self._session.feed(group, since, timeout_s, time_to_connect(timeout_s))
        return Outcomes(opening.result())

    def _publish(self, topic: str, records: builtins.list[Keyed]) -> None:
        self._session.publish(topic, records).result()

    def _request(self, key: str, record: ControlRecord, timeout_s: float | None) -> Reply:
        reply = self._reply(key, record, timeout_s, timed=timeout_s is not None)
        return opened_reply(self._catalog.sealer, reply)

    def _reply(
        self, key: str, record: ControlRecord, timeout_s: float | None, timed: bool
    ) -> Reply:
        reply = self._session.request(key, record, timed)
        try:
            return reply.result(timeout_s)
        except TimeoutError:
            raise self._no_reply(reply, record, timeout_s) from None
        finally:
            reply.cancel()

    def _answer(self, question: Question, timeout_s: float | None) -> dict[str, Any]:
        wait, key = AnswerWait(self._composer, question, timeout_s), question.start.start_id
        for record, patience_s in wait:
            try:
                reply = self._reply(key, record, patience_s, timeout_s is not None)
            except (TimeoutError, NotAcknowledged) as error:
                time.sleep(wait.pause_after(error))
                continue
            if (answer := question.answer_in(reply)) is not None:
                return answer
            time.sleep(wait.pause_after(reply))
        raise wait.timed_out(self._session.cluster.settings.bootstrap)
