"""A partition's ready runs, in the order in which they are to get workers' room.

Theory of operation. The next run is of the workflow that has the fewest running. Of its runs it has
the highest priority, and among those it is of the tenant that has the fewest running, and the
oldest. Workflows or tenants with equally many go by `since`: when they began to wait, or when a run
of theirs last left its worker. A run that is handed back has had no turn, and keeps its place.

Runs that need the same code are in one *lane*, so that one which no worker can take holds up no
other. Within a lane each tenant has a queue in `ready`, and the first of each queue is in `heads`,
under a name that sorts as above. So nothing here takes longer with more workflows or tenants.

Invariants:
- A ready run is in one queue, and a queue's first run is in `heads` and in its share's `firsts`.
- A workflow is in `demands` while it has ready runs.
- A `Share` exists while it has ready runs, or its `running` is not 0.
"""

from collections.abc import Iterator

from tidegate.processors import tally
from tidegate.processors.rows import Demand, Meta, Needs, Run, RunState, Share
from tidegate.processors.store import Tables
from tidegate.processors.tickets import PRIORITY_DIGITS, priority_text
from tidegate.schemas.keys import place, run_age, tag
from tidegate.schemas.stored import dump


def lane_of(run: Run) -> str:
    return f"{run.workflow}\x1f{run.version}\x1f{run.lane}{'+' if run.token else ''}"


def patch_lane(run: Run) -> str:
    """The part of a lane's name that stands for a run's patches, if it has any."""
    return place(repr((run.patches, run.retired)))


def needs_of(run: Run) -> Needs:
    return Needs(run.workflow, run.version, run.patches, run.retired, run.token > 0)


def _name(run: Run) -> str:
    """A run's name in its queue."""
    return priority_text(run.priority) + run_age(run.id)


def _since(at_ms: int, serial: int = 0) -> str:
    return f"{at_ms:012x}{serial:012x}"


def _head(share: Share, name: str) -> str:
    """The name in `heads` of the run that has this name in one of the share's queues."""
    return f"{name[:PRIORITY_DIGITS]}{share.filed:08x}{share.since}{name[PRIORITY_DIGITS:]}"


class Lanes:
    def __init__(self, tables: Tables, meta: Meta, folded: dict[str, int]) -> None:
        self._ready, self._heads, self._shares = tables.ready, tables.heads, tables.shares
        self._rows, self._meta, self._folded = tables.demands, meta, folded
        self.demands = dict(self._rows.scan("", 2**31))  # by workflow
        self.changed = set(self.demands)  # workflows whose place `Crews` has yet to look up

    def running(self, workflow: str) -> int:
        name = tally.name("runs", workflow, "running")
        return self._meta.counts.get(name, 0) + self._folded.get(name, 0)

    def first(self, lane: str) -> tuple[str, str]:
        """The name by which a lane's next run sorts, and its id."""
        first = self._heads.first(lane)
        assert first is not None
        return first

    def leads(self, run: Run) -> bool:
        """Whether a ready run is next in its lane, by its priority or as its tenant has no room."""
        name, run_id = self.first(lane_of(run))
        return run_id == run.id and bool(
            run.priority or not int(name[PRIORITY_DIGITS : PRIORITY_DIGITS + 8], 16)
        )

    def firsts(self, workflow: str, own: str) -> dict[str, tuple[str, str]]:
        """By lane, the name and id of the first ready run of the tenant that has this tag."""
        share = self._shares.get(f"{workflow}\x1f{own}")
        return {} if share is None else share.firsts

    def moved(self, run: Run, was: RunState) -> None:
        """Follow a change of state, which the tallies have. Plain runs need this only in a queue.

        That is, unless the run has a tenant, or it or another of its workflow is ready.
        """
        state, workflow = run.state, run.workflow
        change = (state == "running") - (was == "running")
        if not change and state != "ready" and was != "ready":
            return
        own = tag(run.tenant)
        key = f"{workflow}\x1f{own}"
        share = self._shares.get(key) or Share()
        if state == "ready" and not change and self._add_behind(run, share, own):
            return
        for lane, (name, _) in share.firsts.items():
            self._heads.delete(lane, _head(share, name))
        if own and change:
            share.running += change
            rest = self._shares.get(f"{workflow}\x1f") or Share()
            rest.running -= change
            self._save(f"{workflow}\x1f", rest)
        if state == "ready":
            self._add(run, share, own)
        elif was == "ready":
            self._remove(run, share, own)
        elif change < 0 and workflow in self.demands:
            self._meta.serial += 1
            demand = self.demands[workflow]
            share.since = demand.since = _since(self._meta.clock_ms, self._meta.serial)
            self._rows.put(workflow, demand)
        if share.firsts:
            share.filed = share.running + (0 if own else self.running(workflow))
            for lane, (name, run_id) in share.firsts.items():
                self._heads.add(lane, _head(share, name), run_id)
        self._save(key, share)
        if was == "ready" or workflow in self.demands:
            self.changed.add(workflow)

    def _save(self, key: str, share: Share) -> None:
        if share.running or share.firsts:
            self._shares.put(key, share)
        else:
            self._shares.delete(key)

    def _add_behind(self, run: Run, share: Share, own: str) -> bool:
        """Queue a run if it goes behind another of its tenant, which changes nothing else."""
        lane, name = lane_of(run), _name(run)
        if lane not in share.firsts or name < share.firsts[lane][0]:
            return False
        self._ready.add(f"{lane}\x1f{own}", name, run.id)
        return True

    def _add(self, run: Run, share: Share, own: str) -> None:
        lane, name = lane_of(run), _name(run)
        self._ready.add(f"{lane}\x1f{own}", name, run.id)
        demand = self.demands.setdefault(run.workflow, Demand(_since(run.progress_ms)))
        if lane not in demand.lanes:
            demand.lanes[lane] = needs_of(run)
            self._rows.put(run.workflow, demand)
        if not share.firsts:
            share.since = max(share.since, _since(run.progress_ms))
        share.firsts[lane] = min((name, run.id), share.firsts.get(lane, (name, run.id)))

    def _remove(self, run: Run, share: Share, own: str) -> None:
        lane = lane_of(run)
        self._ready.delete(f"{lane}\x1f{own}", _name(run))
        if share.firsts[lane][1] != run.id:
            return
        if first := self._ready.first(f"{lane}\x1f{own}"):
            share.firsts[lane] = first
            return
        del share.firsts[lane]
        if self._heads.first_name(lane) is None:
            demand = self.demands[run.workflow]
            del demand.lanes[lane]
            if demand.lanes:
                self._rows.put(run.workflow, demand)
            else:
                del self.demands[run.workflow]
                self._rows.delete(run.workflow)


class RebuiltLanes:
    """Makes a new partition's lanes from its runs, which may come in any order."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables  # only for their codes
        self._shares: dict[tuple[str, str], Share] = {}
        self._demands: dict[str, Demand] = {}

    def add(self, run: Run) -> Iterator[tuple[bytes, bytes]]:
        """Yields the row of a ready run. The other rows come from `finish`."""
        own = tag(run.tenant)
        if run.state == "running":
            share = self._shares.setdefault((run.workflow, own), Share())
            share.filed += 1
            if own:
                share.running += 1
                self._shares.setdefault((run.workflow, ""), Share()).running -= 1
        elif run.state == "ready":
            lane, first = lane_of(run), (_name(run), run.id)
            firsts = self._shares.setdefault((run.workflow, own), Share()).firsts
            firsts[lane] = min(first, firsts.get(lane, first))
            self._demands.setdefault(run.workflow, Demand(_since(0))).lanes[lane] = needs_of(run)
            yield _row(self._tables.ready.table.code, f"{lane}\x1f{own}\x00{first[0]}", run.id)

    def finish(self) -> Iterator[tuple[bytes, bytes]]:
        tables = self._tables
        for workflow, demand in self._demands.items():
            yield _row(tables.demands.code, workflow, demand)
        for (workflow, own), share in self._shares.items():
            share.since = _since(0)
            if share.running or share.firsts:
                yield _row(tables.shares.code, f"{workflow}\x1f{own}", share)
            for lane, (name, run_id) in share.firsts.items():
                yield _row(tables.heads.table.code, f"{lane}\x00{_head(share, name)}", run_id)


def _row(code: str, key: str, row: object) -> tuple[bytes, bytes]:
    return (code + key).encode(), dump(row)
