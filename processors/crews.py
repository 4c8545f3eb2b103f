"""Groups a partition's lanes by the workers that can take them, to find the next without a scan.

Those workers are a *crew*. It has room for all its lanes or for none, so only its first is looked
at. Nothing here is stored: it follows from the lanes, the roster and the plan, and `forget` must be
called when one of the last two changes.
"""

from collections.abc import Callable

from tidegate.processors.lanes import Lanes
from tidegate.processors.ranking import Ranking
from tidegate.processors.rows import Needs
from tidegate.schemas.plan import Plan
from tidegate.schemas.tasks import WorkerInfo

Rank = tuple[int, str, str, str]  # its workflow's running runs and `since`, its first's name and id


class Crew:
    def __init__(self, workers: list[WorkerInfo]) -> None:
        self.workers = workers
        self.lanes: Ranking[Rank] = Ranking()


class Crews:
    def __init__(self, lanes: Lanes, workers: dict[str, WorkerInfo], plan: Plan) -> None:
        self._lanes, self._workers = lanes, workers
        self.forget(plan)

    def forget(self, plan: Plan) -> None:
        self._plan = plan
        self.by_lane: dict[str, Crew] = {}
        self._by_workers: dict[tuple[str, ...], Crew] = {}
        self._ranked: dict[str, list[str]] = {}  # each workflow's lanes
        self._lanes.changed.update(self._lanes.demands)

    def of(self, lane: str, needs: Needs) -> Crew:
        if lane not in self.by_lane:
            able = self._able(needs)
            ids = tuple([each.id for each in able])
            self.by_lane[lane] = self._by_workers.setdefault(ids, Crew(able))
        return self.by_lane[lane]

    def next_run(self, has_room: Callable[[Crew], object]) -> tuple[str, Crew] | None:
        """The id of the first run for which there is room, and its crew."""
        while self._lanes.changed:
            self._rank(self._lanes.changed.pop())
        best = None
        for crew in self._by_workers.values():
            first = crew.lanes.first()
            if first and (best is None or first < best[0]) and has_room(crew):
                best = first, crew
        return None if best is None else (best[0][0][3], best[1])

    def _rank(self, workflow: str) -> None:
        lanes = self._lanes
        for lane in self._ranked.pop(workflow, ()):
            self.by_lane[lane].lanes.remove(lane)
        if demand := lanes.demands.get(workflow):
            self._ranked[workflow], running = list(demand.lanes), lanes.running(workflow)
            for lane, needs in demand.lanes.items():
                self.of(lane, needs).lanes.put(lane, (running, demand.since, *lanes.first(lane)))

    def _able(self, needs: Needs) -> list[WorkerInfo]:
        knowing = [each for each in self._workers.values() if needs.workflow in each.workflows]
        if able := [each for each in knowing if needs.version in each.workflows[needs.workflow]]:
            patched = needs.patches or needs.retired
            return [each for each in able if not patched or self._keeps_patches(needs, each)]
        return [each for each in knowing if self._has_moved_on(needs, each)]

    def _keeps_patches(self, needs: Needs, worker: WorkerInfo) -> bool:
        """Whether the worker takes the side of each patch that the run was admitted with.

        Code without a patch is older than it, or has retired it. Today's declarations tell which.
        """
        declared = set(self._plan.workflows[needs.workflow].patches)
        theirs = set(worker.patches.get(needs.workflow, ()))
        return (declared - theirs).isdisjoint(needs.patches) and (theirs - declared).isdisjoint(
            needs.retired
        )

    def _has_moved_on(self, needs: Needs, worker: WorkerInfo) -> bool:
        """Whether a worker that lacks the run's version has later code.

        Such a worker is given the run, and reports the mismatch. With earlier code, the run waits.
        """
        theirs = worker.workflows[needs.workflow][0]
        if theirs.isdecimal() and needs.version.isdecimal():
            return int(theirs) > int(needs.version)
        return needs.begun or needs.version != self._plan.workflows[needs.workflow].version
