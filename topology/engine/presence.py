"""Sends this node's heartbeats and reads everyone's, on the `members` topic.

Theory of operation. The node reads its own heartbeats back, which tells it two things. First, the
broker's append time shows whether this machine's clock is right. Second, it has by then read every
earlier heartbeat, which `governance` needs to tell whose declarations govern.

Invariant: no turn counts until the clock has been checked, nor after it has jumped until it is
checked again.
"""

from collections.abc import Callable

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.durations import duration_text
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.stored import dump
from tidegate.topology.engine.governance import Governance, Identity
from tidegate.topology.engine.observer import Vitals
from tidegate.topology.ports import Clock, Log, RecordBatch
from tidegate.topology.roster import BEAT_MS, MEMORY_MS, NodeBeat, Roster

MEMBERS = ("members", 0)
CLOCK_SKEW_MS = 30_000
_CLOCK_STEP_MS = 5000


class Presence:
    def __init__(
        self,
        identity: Identity,
        remember: Callable[[Identity], None],
        host: str,
        catalog: Catalog,
        log: Log,
        clock: Clock,
    ) -> None:
        self.roster = Roster()
        self.id = identity.id
        self.governance = Governance(catalog, identity, remember, self.roster)
        self.heard_ticks_ms = clock.ticks_ms()
        self._host, self._log, self._clock = host, log, clock
        self._position: int | None = None
        self._in_flight: dict[int, int] = {}  # heartbeats not yet read back: ticks by time sent
        self._beat_ticks_ms: int | None = None
        self._checked_origin_ms: int | None = None  # time minus ticks, at the last check

    def listen(self) -> None:
        """Read `members` from where it left off or, at first, from the recent past."""
        self._log.stop_reading([MEMBERS])
        if self._position is None:
            self._position = self._log.offset_at(MEMBERS, self._clock.now_ms() - MEMORY_MS)
        start = self._log.starts([MEMBERS])[MEMBERS]
        end = self._log.ends([MEMBERS], stable=False)[MEMBERS]
        self._log.read({MEMBERS: min(max(start, self._position), end)})

    @property
    def beat_is_due(self) -> bool:
        last_ms = self._beat_ticks_ms
        return last_ms is None or self._clock.ticks_ms() - last_ms >= BEAT_MS

    def beat(self, vitals: Vitals, deferred: tuple[str, ...]) -> None:
        now_ms, self._beat_ticks_ms = self._clock.now_ms(), self._clock.ticks_ms()
        self._in_flight[now_ms] = self._beat_ticks_ms
        if len(self._in_flight) > 100:
            del self._in_flight[next(iter(self._in_flight))]
        own = self.governance
        about = (self.id, self._host, now_ms, own.fingerprint, own.stamp_ms)
        declared = (own.next_plan_stamp_ms, own.workflows, own.events, deferred)
        beat = NodeBeat(*about, vitals.partitions, vitals.restoring, vitals.lag, None, *declared)
        beat.warming, beat.standbys, beat.warm = vitals.warming, vitals.standbys, vitals.warm
        self._log.announce(dump(beat))

    def hear(self, batch: RecordBatch) -> None:
        self._position, announced_ms = batch.position, self.governance.next_plan_stamp_ms
        for record in batch.records:
            beat = self.roster.read(record.value, record.at_ms)
            if isinstance(beat, NodeBeat) and beat.id == self.id:
                self._hear_own_beat(beat, record.at_ms)
        self.governance.review()
        if self.governance.next_plan_stamp_ms != announced_ms:
            self._beat_ticks_ms = None

    @property
    def clock_is_checked(self) -> bool:
        """Whether the clock agreed with the broker's, and has not jumped since.

        A partition's clock never goes back, so one turn at a wrong time would do lasting harm.
        """
        origin_ms = self._clock.now_ms() - self._clock.ticks_ms()
        checked_ms = self._checked_origin_ms
        return checked_ms is not None and abs(origin_ms - checked_ms) < _CLOCK_STEP_MS

    def _hear_own_beat(self, beat: NodeBeat, appended_ms: int) -> None:
        sent_ms = beat.sent_ms
        sent_ticks_ms = self._in_flight.pop(sent_ms, None)
        if sent_ticks_ms is None:
            return  # an earlier process with this id sent it
        self.heard_ticks_ms = self._clock.ticks_ms()
        ahead_ms = sent_ms - appended_ms
        behind_ms = -ahead_ms - (self.heard_ticks_ms - sent_ticks_ms)
        if (off_ms := max(ahead_ms, behind_ms)) > CLOCK_SKEW_MS:
            raise ConfigError(
                f"this machine's clock is {duration_text(round(off_ms, -3))} "
                f"{'ahead of' if ahead_ms > 0 else 'behind'} the broker's, so timers would fire "
                "at the wrong time; set both right, for example with NTP, and start the node again"
            )
        self._checked_origin_ms = sent_ms - sent_ticks_ms
        if not self.governance.stamp_ms:
            self.roster.read_from_ms = appended_ms - (MEMORY_MS - CLOCK_SKEW_MS)
        self.governance.hear_own(beat)
