"""What one process shows of its roles. Without a port it collects nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from tidegate.monitoring.server import Server
    from tidegate.schemas.declarations.catalog import Catalog
    from tidegate.topology.engine.observer import Observer
    from tidegate.topology.settings import Settings
    from tidegate.worker.link import Worker

LOOPBACK = "127.0.0.1"

Check = Callable[[], str | None]  # what is wrong, or None; called on the server's threads


class Monitor:
    """Serves `/metrics`, `/healthz` and `/readyz` inside its `with` block."""

    def __init__(self, port: int | None = None, host: str = LOOPBACK) -> None:
        self._port, self._host = port, host
        self._server: Server | None = None
        self._checks: dict[str, Check] = {}
        self._ready_checks: dict[str, Check] = {}

    def __enter__(self) -> Self:
        if self._port is not None:
            from tidegate.monitoring.server import Server

            self._server = Server(self._host, self._port, self.problems, self.unready)
        return self

    def __exit__(self, *_: object) -> None:
        if self._server is not None:
            self._server.close()

    def problems(self) -> list[str]:
        if not (checks := dict(self._checks)):
            return ["starting"]
        return [f"{role}: {problem}" for role, check in checks.items() if (problem := check())]

    def check(self, role: str, check: Check) -> None:
        self._checks[role] = check

    def unready(self) -> list[str]:
        checks = dict(self._ready_checks)
        return self.problems() or [f"{role}: {why}" for role, it in checks.items() if (why := it())]

    def check_ready(self, role: str, check: Check) -> None:
        """For what is no fault, but should hold up a rolling deploy."""
        self._ready_checks[role] = check

    def check_topics(self, role: str, settings: Settings, topics: Iterable[str]) -> None:
        """For a role that has no heartbeat: healthy while Kafka answers, and has these topics."""
        if self._server is not None:
            from tidegate.monitoring.probe import TopicProbe

            self.check(role, TopicProbe(settings, topics).problem)

    def flags_for(self, role: str) -> list[str]:
        """For a child process, whose metrics and health then count as this one's."""
        if self._server is None:
            return []
        from tidegate.monitoring.parts import Part

        self._server.registry.register(part := Part(role))
        self.check(role, part.problem)
        return part.flags

    def node_observer(self, catalog: Catalog) -> Observer | None:
        if self._server is None:
            return None
        from tidegate.monitoring.node import NodeMetrics

        self._server.registry.register(metrics := NodeMetrics(catalog.workflows))
        return metrics

    def watch_worker(self, worker: Worker) -> None:
        if self._server is not None:
            from tidegate.monitoring.roles import WorkerMetrics

            self._server.registry.register(WorkerMetrics(worker))
            self.check("worker", lambda: worker.problem)

    def watch_sources(self, catalog: Catalog, settings: Settings) -> Counter[tuple[str, str]]:
        """Returns the tally to give to `run_sources`."""
        tally: Counter[tuple[str, str]] = Counter()
        if self._server is not None:
            from tidegate.monitoring.roles import SourceMetrics

            names = [source.name for source in catalog.sources]
            self._server.registry.register(SourceMetrics(names, tally))
            topics = [f"{catalog.name}.{short}" for short in ("starts", "bookmarks")]
            topics += [source.topic for source in catalog.sources]
            self.check_topics("sources", settings, topics)
        return tally
