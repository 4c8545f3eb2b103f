"""Asks Kafka about some topics whenever health is asked for, and at no other time."""

import threading
from collections.abc import Iterable

from confluent_kafka import KafkaException

from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings

PATIENCE_SECONDS = 2


class TopicProbe:
    def __init__(self, settings: Settings, topics: Iterable[str]) -> None:
        self._topics = sorted(set(topics))
        self._admin = clients.admin(settings, {"log_level": 0})
        self._polling = threading.Lock()

    def problem(self) -> str | None:
        with self._polling:
            self._admin.poll(0)  # else its error events would pile up
        for name in self._topics:
            try:
                error = self._admin.list_topics(name, PATIENCE_SECONDS).topics[name].error
            except KafkaException:
                return "Kafka does not answer"
            if error is not None:
                return f"topic {name}: {error.str()}"
        return None
