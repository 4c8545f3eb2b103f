"""The latest dead letters, read from their topic, and their retry."""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import TopicPartition

from tidegate.client.session import Session
from tidegate.console.sharing import Shared, in_thread
from tidegate.console.values import shown_text
from tidegate.dead_letters.retrying import Retrier
from tidegate.schemas import json_records
from tidegate.schemas.errors import InvalidInput, TidegateError
from tidegate.schemas.records import INPUTS, TOPIC_OF, DeadLetter
from tidegate.schemas.seals import hidden, is_sealed
from tidegate.topology.kafka import inquiries

Json = dict[str, Any]
Position = tuple[int, int]  # a partition of the dead letters' own topic, and an offset

MOST_LETTERS = 100
_TOPIC = "dead-letters"
_VALUE_CHARACTERS = 4096


class Letters:
    def __init__(self, session: Session) -> None:
        self._session, self._cluster = session, session.cluster
        self._shared = Shared(1.0)
        # The topic's ends, and its latest letters.
        self._known: tuple[list[Position], list[Json]] = ([], [])
        self._retried: deque[Position] = deque(maxlen=10 * MOST_LETTERS)

    async def latest(self) -> Json:
        items = await self._shared.get("latest", lambda: in_thread(self._latest))
        marked = [{**item, "retried": item["place"] in self._retried} for item in items]
        return {"items": marked, "full": len(items) == MOST_LETTERS}

    async def retry(self, places: Sequence[Position]) -> Json:
        """As `tidegate dead-letters retry`: what a node would refuse again is not sent."""
        problems = await in_thread(self._retry, places)
        self._retried.extend(place for place, problem in problems.items() if problem is None)
        unusable = [problem for problem in problems.values() if problem is not None]
        return {"sent": len(problems) - len(unusable), "unusable": unusable}

    def _latest(self) -> list[Json]:
        if inquiries.require(self._cluster.admin, {self._cluster.name(_TOPIC): ["READ"]}) is None:
            return []  # no node has run yet
        ends = [(each.partition, each.offset) for each in self._cluster.positions(_TOPIC, "now")]
        if ends != self._known[0]:
            # Each letter may be followed by its transaction's marker.
            spans = {number: range(max(0, end - 2 * MOST_LETTERS), end) for number, end in ends}
            items = (self._item(*found) for found in self._read(spans))
            latest = heapq.nlargest(MOST_LETTERS, items, key=lambda it: (it["at"], it["place"]))
            self._known = ends, latest
        return self._known[1]

    def _retry(self, places: Sequence[Position]) -> dict[Position, str | None]:
        problems: dict[Position, str | None] = dict.fromkeys(places, "it is no longer in Kafka")
        spans = {}
        for number in range(self._cluster.require(_TOPIC, "READ")):
            if offsets := [offset for partition, offset in places if partition == number]:
                spans[number] = range(min(offsets), max(offsets) + 1)
        retrier = Retrier(self._session.catalog, self._cluster)
        letters = [found for found in self._read(spans) if found[0] in problems]
        for place, letter in sorted(letters, key=lambda it: (it[1].at, it[1].offset)):
            try:
                for key, record in retrier.records_for(letter):
                    keyed = (key, json_records.write(record))
                    self._session.publish(TOPIC_OF[type(record)], [keyed]).result()
            except TidegateError as error:
                problems[place] = hidden(str(error))
            else:
                problems[place] = None
        return problems

    def _read(self, spans: dict[int, range]) -> Iterator[tuple[Position, DeadLetter]]:
        cluster, name = self._cluster, self._cluster.name(_TOPIC)
        starts = [
            TopicPartition(name, number, span.start) for number, span in spans.items() if span
        ]
        ends = {(name, number): span.stop for number, span in spans.items()}
        read = inquiries.read_to_end(
            cluster.app_name, cluster.settings, starts, f"read {name}", ends
        )
        for message in read:
            with suppress(InvalidInput):  # not a record of Tidegate's
                letter = cluster.decode(message)
                assert isinstance(letter, DeadLetter)
                yield (message.partition() or 0, message.offset() or 0), letter

    def _item(self, place: Position, letter: DeadLetter) -> Json:
        fields = ("id", "topic", "partition", "offset", "at")
        reason = hidden(letter.reason)
        item = {name: getattr(letter, name) for name in fields}
        return {**item, "reason": reason, "place": place, "value": self._value(letter)}

    def _value(self, letter: DeadLetter) -> Json | None:
        if not letter.value:
            return None
        if is_sealed(letter.value):
            return {"sealed": True}
        try:
            return shown_text(hidden(letter.value.decode()), _VALUE_CHARACTERS)
        except UnicodeError:
            text = letter.value.decode(errors="backslashreplace")
        if letter.topic in INPUTS:
            with suppress(TidegateError):  # else it is not Avro either
                record = self._cluster.codec.read_input(letter.topic, letter.value)
                text = json_records.encode(record).decode()
        return shown_text(text, _VALUE_CHARACTERS)
