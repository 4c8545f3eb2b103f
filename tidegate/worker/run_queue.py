"""The runs that wait for room on a worker, in the order that `processors.lanes` keeps at a home.

Theory of operation. The next run is of the workflow that has the fewest running here. Of its runs
it has the highest priority, and among those it is of the tenant that has the fewest running, and
the oldest. Of workflows or tenants with equally many, the one that last left a slot goes last.

The run that should be next may still be at its home, as when a short run has just ended among long
ones. Each task says whether its tenant has more there. If such a tenant is next, a slot is *held*
for it, and counts as its own, until the home has sent a run or said that it has none.

Running runs are counted only from when one has had to wait, so a worker with room pays nothing.

Invariants:
- A tenant is in its workflow's `waiting` while it has runs here, or is known to have more.
- A tenant with nothing on this worker is not known to have any at a home.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import count, takewhile
from typing import Generic, TypeVar

from tidegate.processors import tally
from tidegate.processors.ranking import Ranking
from tidegate.schemas.keys import run_age, tag
from tidegate.schemas.tasks import Task

_REMEMBER_MS = 10_000  # so that a run which is handed back and comes again keeps its place


class _Tenant:
    """What one tenant of one workflow has on this worker."""

    def __init__(self, workflow: "_Workflow", name: str, since: int) -> None:
        self.workflow, self.name = workflow, name
        self.running, self.since = 0, since
        self.held = 0  # of `running`
        self.runs: Ranking[tuple[float, str]] = Ranking()  # by id
        self.more: dict[int, tuple[float, str]] = {}  # by home: the best rank there, and an address

    def rank(self) -> tuple[float, int, int]:
        first = self.runs.first()
        return (first[0] if first else min(self.more.values()))[0], self.running, self.since


class _Workflow:
    """What one workflow has on this worker."""

    def __init__(self, name: str, since: int) -> None:
        self.name, self.running, self.since = name, 0, since
        self.tenants: dict[str, _Tenant] = {}
        self.waiting: _Turns[_Tenant] = _Turns()

    def rank(self) -> tuple[float, int, int]:
        return 0, self.running, self.since


T = TypeVar("T", _Tenant, _Workflow)


class _Turns(Generic[T]):
    """Workflows or tenants that wait. They are ranked only when there is a choice to make."""

    def __init__(self) -> None:
        self.all: dict[str, T] = {}
        self.changed: set[str] = set()  # those of them that must be ranked again
        self._ranking: Ranking[tuple[float, int, int]] = Ranking()

    def note(self, each: T) -> None:
        self.all[each.name] = each
        self.changed.add(each.name)

    def remove(self, each: T) -> None:
        del self.all[each.name]
        self.changed.discard(each.name)
        self._ranking.remove(each.name)

    def first(self) -> T:
        if len(self.all) == 1:
            [only] = self.all.values()
            return only
        while self.changed:
            name = self.changed.pop()
            self._ranking.put(name, self.all[name].rank())
        first = self._ranking.first()
        assert first is not None
        return self.all[first[1]]


class RunQueue:
    def __init__(self, now_ms: Callable[[], int], ask: Callable[[str, str, str], None]) -> None:
        """`ask` asks the home of an address for a run of a workflow and a tenant's tag."""
        self.waiting: dict[str, tuple[int, Task]] = {}  # by run id, in the order that they came
        self.homes: dict[int, int] = {}  # how many of them each has sent
        self.held = 0
        self.counting = False  # if so, it must be told of each run that starts or leaves
        self._now_ms, self._ask, self._serials = now_ms, ask, count(1)
        self._workflows: dict[str, _Workflow] = {}
        self._turns: _Turns[_Workflow] = _Turns()
        self._asked_ms: dict[_Tenant, int] = {}  # of those for which slots are held
        self._parting: dict[_Tenant, None] = {}  # whose last run has just left
        self._unused: OrderedDict[_Tenant, int] = OrderedDict()  # and since when
        self._needed_ms = 0

    def begin_counting(self, running: Iterable[Task]) -> None:
        self.counting = True
        for task in running:
            self.started(task)

    def rest(self) -> None:
        """Stop counting, if no run has had to wait for some time. None may be waiting."""
        if self._now_ms() >= self._needed_ms + _REMEMBER_MS:
            self.counting, self._workflows, self._turns = False, {}, _Turns()
            self._unused.clear()
            self._parting.clear()

    def add(self, task: Task) -> None:
        tenant, self._needed_ms = self._arrived(task), self._now_ms()
        self.waiting[task.run_id] = (self._needed_ms, task)
        tally.add(self.homes, task.home, 1)
        tenant.runs.put(task.run_id, (-task.priority, run_age(task.run_id)))
        if tenant.held:
            self._release(tenant, 1)
        else:
            self._update(tenant)

    def fill_slot(self) -> str | None:
        """The id of the run that is to start next. None if the slot is now held instead."""
        tenant = self._turns.first().waiting.first()
        if first := tenant.runs.first():
            return first[1]
        tenant.held, self.held = tenant.held + 1, self.held + 1
        self._asked_ms.setdefault(tenant, self._now_ms())
        self._update(tenant, 1)
        self._ask(min(tenant.more.values())[1], tenant.workflow.name, tenant.name)
        return None

    def filled(self) -> None:
        """All free slots are given out. Tenants that have none must now wait for their homes."""
        while self._parting:
            tenant, _ = self._parting.popitem()
            if not (tenant.running or tenant.runs.keys):
                tenant.more.clear()
                self._update(tenant)
                self._note_unused(tenant)

    def none_ready(self, workflow: str, name: str, address: str) -> None:
        """The home that was asked at this address has no run for a slot that is held."""
        if workflow in self._workflows and (tenant := self._workflows[workflow].tenants.get(name)):
            tenant.more = {home: it for home, it in tenant.more.items() if it[1] != address}
            self._release(tenant, min(1, tenant.held))

    def give_up_asks(self, before_ms: int) -> None:
        for tenant in [each for each, at_ms in self._asked_ms.items() if at_ms <= before_ms]:
            tenant.more.clear()
            self._release(tenant, tenant.held)

    def older_than(self, at_ms: int) -> list[str]:
        came = takewhile(lambda each: each[0] <= at_ms, self.waiting.values())
        return [task.run_id for _, task in came]

    def started(self, task: Task) -> None:
        self._update(self._remove(task) if task.run_id in self.waiting else self._arrived(task), 1)

    def left(self, task: Task, *, started: bool) -> None:
        if started:
            tenant = self._workflows[task.workflow].tenants[tag(task.tenant)]
            tenant.since = tenant.workflow.since = next(self._serials)
        elif task.run_id in self.waiting:
            tenant = self._remove(task)
            tenant.more[task.home] = (-task.priority, task.run_id)  # it may be handed back
        else:
            return
        self._update(tenant, -started)

    def _arrived(self, task: Task) -> _Tenant:
        name = tag(task.tenant)
        if task.workflow not in self._workflows:
            self._workflows[task.workflow] = _Workflow(task.workflow, next(self._serials))
        workflow = self._workflows[task.workflow]
        if name not in workflow.tenants:
            workflow.tenants[name] = _Tenant(workflow, name, next(self._serials))
        tenant = workflow.tenants[name]
        if task.more:
            tenant.more[task.home] = (-task.priority, task.run_id)
        elif task.home in tenant.more:
            del tenant.more[task.home]
        return tenant

    def _remove(self, task: Task) -> _Tenant:
        del self.waiting[task.run_id]
        tally.add(self.homes, task.home, -1)
        tenant = self._workflows[task.workflow].tenants[tag(task.tenant)]
        tenant.runs.remove(task.run_id)
        return tenant

    def _release(self, tenant: _Tenant, slots: int) -> None:
        tenant.held, self.held = tenant.held - slots, self.held - slots
        self._asked_ms.pop(tenant, None)
        if tenant.held:
            self._asked_ms[tenant] = self._now_ms()
        self._update(tenant, -slots)

    def _update(self, tenant: _Tenant, running: int = 0) -> None:
        """Follow a change of a tenant, and add to what it has running."""
        workflow = tenant.workflow
        tenant.running += running
        workflow.running += running
        tenants, workflows = workflow.waiting, self._turns
        if tenant.runs.keys or tenant.more:
            if tenant.name not in tenants.changed:
                tenants.note(tenant)
        elif tenant.name in tenants.all:
            tenants.remove(tenant)
        if tenants.all:
            if workflow.name not in workflows.changed:
                workflows.note(workflow)
        elif workflow.name in workflows.all:
            workflows.remove(workflow)
        if not (tenant.running or tenant.runs.keys) and (running or tenant.more):
            self._parting[tenant] = None

    def _note_unused(self, tenant: _Tenant) -> None:
        """Forget the tenants that have had nothing here for some time."""
        now_ms, unused = self._now_ms(), self._unused
        unused[tenant] = now_ms
        unused.move_to_end(tenant)
        while next(iter(unused.values())) + _REMEMBER_MS < now_ms:
            old, _ = unused.popitem(last=False)
            if not (old.running or old.runs.keys or old.more or old in self._parting):
                del old.workflow.tenants[old.name]
