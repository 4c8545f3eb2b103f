"""Who is alive, by the heartbeats on `members`.

Silence is measured in that topic's own append times, so neither a reader's lag nor its clock can
make a member look dead. A worker may be silent for its lease, and then for a margin in which it
stops its bodies.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec import field

from tidegate.schemas.errors import FormatError
from tidegate.schemas.stored import FORMAT, Loader, Tagged
from tidegate.schemas.tasks import WorkerInfo

BEAT_MS = 1500  # of a node
SILENCE_MS = 8000  # after which a node counts as gone
OUTAGE_MS = 5000  # if nobody at all is heard for this long, Kafka was away
LEASE_MARGIN_MS = 1000
MEMORY_MS = 60_000  # how far back a new reader starts


class WorkerBeat(Tagged):
    info: WorkerInfo
    host: str

    @property
    def id(self) -> str:
        return self.info.id


class NodeBeat(Tagged):
    id: str
    host: str
    sent_ms: int
    fingerprint: str
    stamp_ms: int  # of its declarations; 0 until it has chosen one
    partitions: list[int]
    restoring: list[int]
    lag: dict[str, int]  # unread records, by topic
    awaits_migration_since_ms: int | None = None
    plan_stamp_ms: int = 0  # above `stamp_ms` once it has had to send its plan again
    workflows: tuple[str, ...] = ()
    events: tuple[str, ...] = ()
    deferred: tuple[str, ...] = ()  # the names that it knows to have deferred input
    warming: bool = False  # it takes no partitions yet
    standbys: dict[int, int] = field(default_factory=dict)  # offsets behind, by partition
    warm: tuple[int, ...] = ()  # the partitions, owned or not, whose stores are current


class Goodbye(Tagged):
    id: str


Beat = WorkerBeat | NodeBeat | Goodbye


@dataclass
class Deploy:
    """What was heard of all the nodes with one set of declarations, live or gone."""

    fingerprint: str
    workflows: frozenset[str]
    events: frozenset[str]
    stamp_ms: int = 0  # the highest
    plan_stamp_ms: int = 0  # the highest
    heard_ms: int = 0  # the latest


def _silence_ms(worker: WorkerInfo) -> int:
    return worker.lease_ms + LEASE_MARGIN_MS


class Roster:
    def __init__(self, version: int = FORMAT) -> None:
        """It hears only the members that store this format."""
        self._load_beat: Loader[Beat] = Loader(Beat, version)
        self.nodes: dict[str, NodeBeat] = {}
        self.workers: dict[str, WorkerBeat] = {}
        self.heard_ms: dict[str, int] = {}
        self.now_ms = 0
        self.deploys: dict[str, Deploy] = {}  # by fingerprint
        self.outage_ms = 0  # when the last outage ended
        self.read_from_ms = 0  # it has heard every heartbeat since then
        self._crashed: dict[str, bool] = {}  # the workers that are gone, oldest first

    def read(self, value: bytes | None, at_ms: int) -> Beat | None:
        self.advance(at_ms)
        with suppress(FormatError):  # a damaged heartbeat is a missed one
            beat = self._load_beat(value or b"")
            self._hear(beat)
            return beat
        return None

    def advance(self, now_ms: int) -> None:
        if self.now_ms and now_ms - self.now_ms > OUTAGE_MS:
            self.outage_ms = now_ms
        self.now_ms = max(self.now_ms, now_ms)
        for member, heard_ms in list(self.heard_ms.items()):
            worker = self.workers.get(member)
            if self.now_ms - heard_ms > (_silence_ms(worker.info) if worker else SILENCE_MS):
                # When nobody at all could be heard, the fault was not that of the worker's runs.
                self._drop(member, crashed=heard_ms >= self.outage_ms)

    def live_workers(self, known: Mapping[str, WorkerInfo]) -> dict[str, WorkerInfo]:
        """Those that it hears, and those of `known` whose lease may be older than its reading."""
        read_ms = self.now_ms - self.read_from_ms
        unheard = {
            worker: info
            for worker, info in known.items()
            if worker not in self._crashed and read_ms <= _silence_ms(info)
        }
        return unheard | {worker: beat.info for worker, beat in self.workers.items()}

    def crashed(self, worker: str) -> bool:
        return self._crashed.get(worker, False)

    def newest_node(self) -> NodeBeat | None:
        return max(self.nodes.values(), key=lambda node: (node.stamp_ms, node.id), default=None)

    def _hear(self, beat: Beat) -> None:
        if isinstance(beat, Goodbye):
            self._drop(beat.id, crashed=False)
        elif isinstance(beat, NodeBeat):
            self.nodes[beat.id] = beat
            self.heard_ms[beat.id] = self.now_ms
            self._note_deploy(beat)
        elif beat.id not in self._crashed:  # a worker's id never comes back
            self.workers[beat.id] = beat
            self.heard_ms[beat.id] = self.now_ms

    def _note_deploy(self, beat: NodeBeat) -> None:
        if (deploy := self.deploys.get(beat.fingerprint)) is None:
            deploy = Deploy(beat.fingerprint, frozenset(beat.workflows), frozenset(beat.events))
            self.deploys[beat.fingerprint] = deploy
        deploy.stamp_ms = max(deploy.stamp_ms, beat.stamp_ms)
        deploy.plan_stamp_ms = max(deploy.plan_stamp_ms, beat.plan_stamp_ms)
        deploy.heard_ms = self.now_ms

    def _drop(self, member: str, crashed: bool) -> None:
        self.heard_ms.pop(member, None)
        if self.nodes.pop(member, None) is None:
            self.workers.pop(member, None)
            self._crashed[member] = crashed
            if len(self._crashed) > 10_000:
                del self._crashed[next(iter(self._crashed))]
