"""A Schema Registry, asked from a thread so that its outage delays records and nothing else."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar
from uuid import UUID

from tidegate.schemas.errors import ConfigError, InvalidInput, RegistryUnavailable, TidegateError
from tidegate.schemas.limits import cut

T = TypeVar("T")

_TIMEOUT_S = 5.0
_RETRY_S = 1.0
_UNKNOWN_S = 2.0  # how long an id stays unknown; somebody may yet register it
_LARGEST_ID = 2**31 - 1
_MOST_ANSWERS = 10_000
_NOT_THE_RECORDS_FAULT = (401, 403, 407, 408, 429)
_REFUSED = (409, 422)
_NUMBERS = ("timeout", "cache.capacity", "max.retries", "retries.wait.ms", "retries.max.wait.ms")
_USER_INFO = re.compile(r"(?<=//)[^/,\s]*@")


class Registry:
    """`properties` are those of confluent-kafka's client, such as `basic.auth.user.info`, with or
    without the prefix `schema.registry.`.

    A look-up blocks for `patience_s` at most, and not at all once the registry is known to be down.
    """

    def __init__(
        self, url: str, properties: Mapping[str, Any] | None = None, patience_s: float = 1.0
    ) -> None:
        self.url = _USER_INFO.sub("", url)
        self._client = _connect(url, properties or {})
        self._patience_s = patience_s
        self._lock = threading.Lock()
        self._answers: dict[Hashable, Future[Any]] = {}
        self._unknown_until: dict[Hashable, float] = {}
        self._trouble: str | None = None
        self._retry_at = 0.0

    def schemas(self, schema_id: int | UUID) -> Sequence[str]:
        """The Avro schema with this id, after those that it refers to."""
        if isinstance(schema_id, int) and schema_id > _LARGEST_ID:
            raise self._unknown(schema_id)
        return self._ask(schema_id, lambda: self._look_up(schema_id), self._patience_s)

    def register(self, subject: str, schema: str) -> int:
        return self._ask((subject, schema), lambda: self._register(subject, schema), _TIMEOUT_S)

    def _ask(self, question: Hashable, request: Callable[[], T], patience_s: float) -> T:
        with self._lock:
            answer = self._answers.get(question) or self._begin(question, request)
        if not answer.done():
            wait([answer], patience_s if self._trouble is None else 0)
        with self._lock:
            if not answer.done():
                self._trouble = self._trouble or "it does not answer"
                raise self._unavailable()
            error = answer.exception()
            if error is None:
                result: T = answer.result()
                return result
            now = time.monotonic()
            if not isinstance(error, TidegateError):
                self._answers.pop(question, None)
                self._begin(question, request)  # so that the next call may find an answer
                raise self._unavailable()
            if self._unknown_until.setdefault(question, now + _UNKNOWN_S) > now:
                raise type(error)(str(error))
            del self._answers[question], self._unknown_until[question]
        return self._ask(question, request, patience_s)

    def _begin(self, question: Hashable, request: Callable[[], T]) -> Future[T]:
        if self._trouble is not None and time.monotonic() < self._retry_at:
            raise self._unavailable()
        if len(self._answers) >= _MOST_ANSWERS:
            self._answers.clear()
            self._unknown_until.clear()
        self._retry_at = time.monotonic() + _RETRY_S
        answer = self._answers[question] = Future()
        threading.Thread(target=self._answer, args=(request, answer), daemon=True).start()
        return answer

    def _answer(self, request: Callable[[], T], answer: Future[T]) -> None:
        failure: Exception | None = None
        try:
            result = request()
        except Exception as error:  # the client lets HTTP, TLS and JSON errors through as they are
            failure = error
        with self._lock:
            answered = failure is None or isinstance(failure, TidegateError)
            self._trouble = None if answered else _describe(failure)
            if failure is None:
                answer.set_result(result)
            else:
                answer.set_exception(failure)

    def _look_up(self, schema_id: int | UUID) -> list[str]:
        try:
            if isinstance(schema_id, UUID):
                schema = self._client.get_schema_by_guid(str(schema_id))
            else:
                schema = self._client.get_schema(schema_id)
            if schema.schema_type not in (None, "AVRO"):
                raise InvalidInput(f"schema {schema_id} is {schema.schema_type}, and not Avro")
            return self._with_references(schema, set())
        except Exception as error:
            if not 400 <= _status(error) < 500 or _status(error) in _NOT_THE_RECORDS_FAULT:
                raise
            if not 40400 <= (getattr(error, "error_code", 0) or 0) < 40500:
                # A wrong URL is "not found" too, and must not cost records: this then raises.
                self._client.get_schema_types()
            raise self._unknown(schema_id) from None

    def _with_references(self, schema: Any, seen: set[tuple[str, int]]) -> list[str]:
        texts = []
        for each in schema.references or ():
            if (each.subject, each.version) not in seen:
                seen.add((each.subject, each.version))
                referred = self._client.get_version(each.subject, each.version, deleted=True)
                texts += self._with_references(referred.schema, seen)
        return [*texts, schema.schema_str]

    def _register(self, subject: str, text: str) -> int:
        from confluent_kafka.schema_registry import Schema

        schema = Schema(text, "AVRO")
        try:
            return int(self._client.register_schema(subject, schema))
        except Exception as error:
            if _status(error) in (403, *_REFUSED):
                # Where clients may only read, an operator has registered it.
                with suppress(Exception):
                    return int(self._client.lookup_schema(subject, schema).schema_id)
            if _status(error) in _REFUSED:
                raise ConfigError(
                    f"the Schema Registry at {self.url} refuses Tidegate's schema for {subject} "
                    f"({_describe(error)}); check that subject's compatibility level and mode"
                ) from None
            raise

    def _unknown(self, schema_id: int | UUID) -> InvalidInput:
        return InvalidInput(
            f"the record names schema {schema_id}, which the registry does not have"
        )

    def _unavailable(self) -> RegistryUnavailable:
        return RegistryUnavailable(
            f"the Schema Registry at {self.url} cannot be used: {self._trouble or 'it failed'}"
        )


def _connect(url: str, properties: Mapping[str, Any]) -> Any:
    from confluent_kafka.schema_registry import SchemaRegistryClient

    given = {name.removeprefix("schema.registry."): value for name, value in properties.items()}
    config = {"timeout": _TIMEOUT_S, "max.retries": 0, **given, "url": url}
    config.pop("basic.auth.credentials.source", None)  # Java's clients need it; this one refuses it
    try:
        config |= {name: float(config[name]) for name in _NUMBERS if name in config}
        return SchemaRegistryClient.new_client(config)
    except (TypeError, ValueError, OSError) as error:
        raise ConfigError(
            f"the Schema Registry's settings are wrong: {_USER_INFO.sub('', str(error))}; "
            "its URL is like http://host:8081"
        ) from None


def _status(error: object) -> int:
    return getattr(error, "http_status_code", 0)


def _describe(error: object) -> str:
    if _status(error) in (401, 403):
        return f"it refuses these credentials (HTTP {_status(error)}); check basic.auth.user.info"
    if _status(error) == 404:
        return "there is no registry at that path (HTTP 404)"
    return cut(_USER_INFO.sub("", str(error) or type(error).__name__))[:200]
