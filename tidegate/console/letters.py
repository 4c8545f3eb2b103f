"""The latest dead letters, read from their topic, and their retry."""

import heapq
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from confluent_kafka import TopicPartition

from tidegate.client.session import Session
from tidegate.console.sharing import Shared, in_thread
from tidegate.console.values import shown_text
from tidegate.dead_letters.remembering import Retried, end_of_retries, name_of, read_retries
from tidegate.dead_letters.retrying import Retrier
from tidegate.schemas import json_records
from tidegate.schemas.codecs import is_framed
from tidegate.schemas.errors import InvalidInput, RegistryUnavailable, TidegateError
from tidegate.schemas.records import INPUTS, TOPIC_OF, DeadLetter
from tidegate.schemas.seals import hidden, is_sealed
from tidegate.topology.kafka import inquiries
from tidegate.topology.topics import RETRIES

Json = dict[str, Any]
Position = tuple[int, int]  # a partition of the dead letters' own topic, and an offset

MOST_LETTERS = 100
_TOPIC = "dead-letters"
_VALUE_CHARACTERS = 4096
_UNREAD = shown_text("(The Schema Registry has not given its schema yet.)")


class Letters:
    def __init__(self, session: Session) -> None:
        self._session, self._cluster = session, session.cluster
        self._shared = Shared(1.0)
        # The topic's ends, and its latest letters.
        self._known: tuple[list[Position], list[Json]] = ([], [])
        self._retries: dict[str, Retried] = {}  # of those letters
        self._retries_read = 0
        self._reading = threading.Lock()

    async def latest(self) -> Json:
        items = await self._shared.get("latest", lambda: in_thread(self._latest))
        return {"items": items, "full": len(items) == MOST_LETTERS}

    async def retry(self, places: Sequence[Position]) -> Json:
        """As `tidegate dead-letters retry`: what a node would refuse again is not sent."""
        try:
            problems = await in_thread(self._retry, places)
        finally:
            self._shared.forget()
        unusable = [problem for problem in problems.values() if problem is not None]
        return {"sent": len(problems) - len(unusable), "unusable": unusable}

    def _latest(self) -> list[Json]:
        if inquiries.require(self._cluster.admin, {self._cluster.name(_TOPIC): ["READ"]}) is None:
            return []  # no node has run yet
        with self._reading:
            # The retries' end comes first, so each retry that is read has its letter read too.
            unread = range(self._retries_read, end_of_retries(self._cluster))
            items = self._letters()
            names = {item["name"] for item in items}
            retries = chain(self._retries.values(), read_retries(self._cluster, unread))
            self._retries = {each.letter: each for each in retries if each.letter in names}
            self._retries_read = unread.stop
            return [{**item, "retried": self._retries.get(item["name"])} for item in items]

    def _letters(self) -> list[Json]:
        ends = [(each.partition, each.offset) for each in self._cluster.positions(_TOPIC, "now")]
        if ends != self._known[0]:
            # Each letter may be followed by its transaction's marker.
            spans = {number: range(max(0, end - 2 * MOST_LETTERS), end) for number, end in ends}
            latest = heapq.nlargest(MOST_LETTERS, self._read(spans), lambda it: (it[1].at, it[0]))
            items = [self._item(*found) for found in latest]
            self._known = [] if any(it["value"] is _UNREAD for it in items) else ends, items
        return self._known[1]

    def _retry(self, places: Sequence[Position]) -> dict[Position, str | None]:
        self._cluster.require(RETRIES, "WRITE")  # before anything is sent
        problems: dict[Position, str | None] = dict.fromkeys(places, "it is no longer in Kafka")
        spans = {}
        for number in range(self._cluster.require(_TOPIC, "READ")):
            if offsets := [offset for partition, offset in places if partition == number]:
                spans[number] = range(min(offsets), max(offsets) + 1)
        retrier = Retrier(self._session.catalog, self._cluster)
        letters = [found for found in self._read(spans) if found[0] in problems]
        retries = []
        for place, letter in sorted(letters, key=lambda it: (it[1].at, it[1].offset)):
            try:
                for key, record in (records := retrier.records_for(letter)):
                    keyed = (key, json_records.write(record))
                    self._session.publish(TOPIC_OF[type(record)], [keyed]).result()
            except TidegateError as error:
                problems[place] = hidden(str(error))
            else:
                problems[place] = None
                retries.append(retrier.retried(letter, records, "console").keyed())
        self._session.publish(RETRIES, retries).result()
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
        item = {name: getattr(letter, name) for name in fields}
        item |= {"name": name_of(letter), "place": place}
        return {**item, "reason": hidden(letter.reason), "value": self._value(letter)}

    def _value(self, letter: DeadLetter) -> Json | None:
        if not letter.value:
            return None
        if is_sealed(letter.value):
            return {"sealed": True}
        try:
            text = self._as_json(letter) or letter.value
        except RegistryUnavailable:  # as it is while it fetches a schema
            return _UNREAD
        return shown_text(hidden(text.decode(errors="backslashreplace")), _VALUE_CHARACTERS)

    def _as_json(self, letter: DeadLetter) -> bytes | None:
        """An input in Avro. Its bytes may well be valid UTF-8, so they go by how they begin."""
        if letter.topic in INPUTS and is_framed(letter.value or b""):
            with suppress(InvalidInput):
                return json_records.encode(
                    self._cluster.codec.read_input(letter.topic, letter.value)
                )
        return None
