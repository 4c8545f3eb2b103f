"""A node's membership of its group. The consumer here fetches nothing: it only learns its share."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tidegate.schemas.errors import ConfigError
from tidegate.topology.kafka import clients
from tidegate.topology.ports import Assignment
from tidegate.topology.settings import Settings
from tidegate.topology.topics import node_group, topic_name

SESSION = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
_LEAVE_SECONDS = 2
# Faster than sessions can time out, so it takes a rival with the same id.
_MOST_FENCINGS, _FENCINGS_SECONDS = 3, 15

log = logging.getLogger("tidegate.node")


class KafkaGroup:
    def __init__(self, app_name: str, epoch: int, node_id: str, settings: Settings) -> None:
        self._app_name, self._epoch, self._node_id = app_name, epoch, node_id
        self._settings = settings
        self._consumer: Consumer | None = None
        self._shorts: dict[str, str] = {}
        self._assignment: Assignment | None = None
        self._fenced_at: list[float] = []

    def join(self, topics: Sequence[str]) -> None:
        self.leave()
        if not topics:
            return
        self._shorts = {topic_name(self._app_name, short, self._epoch): short for short in topics}
        # A static member that comes back gets its old share, whatever it now subscribes to.
        instance = {"group.instance.id": f"{self._node_id}-{self._epoch}-{len(topics)}"}
        # With a rack, the assignor would leave the order of ids, by which standbys are placed.
        fixed = {**instance, "client.rack": ""}
        group = node_group(self._app_name)
        self._consumer = clients.subscriber(self._settings, group, fixed, tuning=SESSION)
        self._consumer.subscribe(
            list(self._shorts), on_assign=self._assigned, on_revoke=self._revoked
        )

    def assignment(self) -> Assignment | None:
        try:
            while self._consumer is not None and (event := self._consumer.poll(0)) is not None:
                self._check(event.error())
        except KafkaException as failure:
            self._check(failure.args[0])
        return self._assignment

    def leave(self) -> None:
        """A static member that merely closes keeps its share until its session ends."""
        if (consumer := self._consumer) is None:
            return
        self._consumer = None
        with suppress(KafkaException):
            consumer.unsubscribe()
            deadline = time.monotonic() + _LEAVE_SECONDS
            while consumer.memberid() and time.monotonic() < deadline:
                consumer.poll(0.01)
            consumer.close()
        self._assignment = None

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # Taken now and never later, so that this share cannot commit in another generation's name.
        membership = consumer.consumer_group_metadata()
        shards = frozenset((self._shorts[each.topic], each.partition) for each in partitions)
        self._assignment = Assignment(shards, membership)
        consumer.assign([])

    def _revoked(self, consumer: Consumer, _: list[TopicPartition]) -> None:
        self._assignment = None
        consumer.unassign()

    def _check(self, error: KafkaError | None) -> None:
        if error is None:
            return
        if refused := clients.refusal(error, f"join the group {node_group(self._app_name)}"):
            raise refused
        if error.code() in (KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID) or error.fatal():
            self._rejoin(error)
        if error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
            raise clients.session_refused("this node's")

    def _rejoin(self, error: KafkaError) -> None:
        """A member whose session ran out can be fenced by its own next request to join."""
        now = time.monotonic()
        self._fenced_at = [*(at for at in self._fenced_at if at > now - _FENCINGS_SECONDS), now]
        fenced, self._consumer, self._assignment = self._consumer, None, None
        if fenced is not None:
            with suppress(KafkaException):
                fenced.close()
        if len(self._fenced_at) > _MOST_FENCINGS:
            raise ConfigError(
                f"this node was put out of its group again and again ({error.str()}); if its state "
                "directory is a copy of a running node's, delete node.json in the copy"
            )
        cause = error.str()
        if clients.FENCED_MEMBER in cause:
            cause = "Kafka has ended this node's membership, as it can after an outage"
        log.warning("joining the group again: %s", cause)
        self.join(list(self._shorts.values()))
