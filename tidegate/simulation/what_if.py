"""Plays traffic through an app's declarations."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

from tidegate.processors import limit_names, limit_overrides
from tidegate.processors.history import bundles
from tidegate.processors.rows import Override
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import partition_of, placed_id
from tidegate.schemas.records import Admission, Output
from tidegate.simulation.engine import SimulationEngine
from tidegate.simulation.summary import Summary
from tidegate.simulation.traffic import TrafficLine

_MOST_LATE_SLOTS = 100_000
_PLACED = len(placed_id("0" * 8, ""))


class WhatIf:
    def __init__(
        self,
        catalog: Catalog,
        partitions: int,
        from_ms: int,
        run_for_ms: int,
        *,
        execute: bool,
        on_record: Callable[[Output], None] | None = None,
    ) -> None:
        self._summary, self._observe, self._run_for_ms = Summary(), on_record, run_for_ms
        self._durations: dict[str, int] = {}
        self._slots = 0
        self._charged = {
            name
            for name, workflow in catalog.workflows.items()
            if any(each.cost or each.share for each in workflow.rates + workflow.permits)
        }
        self._engine = SimulationEngine(
            catalog,
            partitions,
            from_ms,
            self._on_record,
            execute=execute,
            run_for=self._duration_ms,
        )
        for partition in self._engine.node.partitions:
            partition.turn.on_wait = self._summary.on_wait
            partition.turn.on_step_wait = self._summary.on_step_wait

    def override(self, limits: Mapping[str, int]) -> None:
        """Put these numbers in place of the declared ones, also of steps that have yet to ask."""
        for partition in self._engine.node.partitions:
            for name, limit in limits.items():
                override = Override(limit, None, self._engine.now_ms)
                limit_overrides.store_copy(partition.turn, name, override)

    def check_names(self, limits: Iterable[str]) -> None:
        """Refuse a name that is neither declared, nor that of a step's limit met so far."""
        known = limit_names.names(self._engine.node.partitions[0].turn)
        for name in limits:
            if name not in known:
                raise InvalidInput(limit_names.unknown(name, known))

    def play(self, lines: Iterable[TrafficLine], until_ms: int | None) -> dict[str, Any]:
        """Until that time or, without one, until nothing is waiting or running."""
        with closing(self._engine) as engine:
            if engine.execute:
                engine.block_on(engine.enter_lifespan(engine.catalog))
                engine.start_worker(engine.catalog, 2**30)
            for line in lines:
                if until_ms is not None and line.at_ms > until_ms:
                    break
                engine.advance(line.at_ms)
                source = engine.node.feed(line.topic, line.key, line.value)
                if line.runs is not None:
                    self._durations[line.runs[0] or source.unique] = line.runs[1]
            engine.settle()
            self._slots = 0
            engine.advance(until_ms, self._is_over if until_ms is None else bool)
            return self._summary.close(engine.now_ms)

    def _is_over(self) -> bool:
        if self._slots > _MOST_LATE_SLOTS:
            raise InvalidInput(
                "something is always waiting or running; say when to stop: --until T"
            )
        return not self._engine.node.has_work()

    def _on_record(self, record: Output) -> None:
        self._summary.on_record(record)
        if type(record) is Admission and record.workflow in self._charged:
            self._on_charged(record)
        self._slots += getattr(record, "start_id", "").startswith("schedule:")
        if self._observe is not None:
            self._observe(record)

    def _on_charged(self, admission: Admission) -> None:
        partitions = self._engine.node.partitions
        turn = partitions[partition_of(admission.run_id, len(partitions))].turn
        if run := bundles.peek(turn, admission.run_id):
            self._summary.on_charges(admission, run.route.charges or {})

    def _duration_ms(self, admission: Admission) -> int:
        known, start_id = self._durations, admission.start_id
        return known.get(start_id, known.get(start_id[_PLACED:], self._run_for_ms))
