"""The processes that `dev` starts, shown at its one port."""

from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from tidegate.infra.ports import LOOPBACK, free_port

_OF_EVERY_PROCESS = "tidegate_process_"


class Part(Collector):
    def __init__(self, role: str) -> None:
        self._role, self._port = role, free_port()
        self.flags = ["--metrics-host", LOOPBACK, "--metrics-port", str(self._port)]

    def problem(self) -> str | None:
        answer = self._get("/healthz") or "starting"
        return None if answer == "ok" else answer.removeprefix(f"{self._role}: ")

    def collect(self) -> Iterator[Metric]:
        for family in text_string_to_metric_families(self._get("/metrics")):
            if not family.name.startswith(_OF_EVERY_PROCESS):
                yield family

    def _get(self, path: str) -> str:
        try:
            with closing(HTTPConnection(LOOPBACK, self._port, timeout=5)) as connection:
                connection.request("GET", path)
                return connection.getresponse().read().decode()
        except (OSError, HTTPException):
            return ""
