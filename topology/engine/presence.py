"""Sends this node's heartbeats and reads everyone's, on the `members` topic.

Theory of operation. The node reads its own heartbeats back, which tells it two things. First, the
broker's append time shows whether this machine's clock is right. Second, it has by then read every
earlier heartbeat, so it can choose the stamp of its declarations. The highest stamp governs the
app, and a node with older, different declarations leaves intake to the newer nodes.

Invariants:
- No turn runs until the clock has been checked, nor after it has jumped until it is checked again.
- A process chooses its stamp once. Changed declarations get a stamp above all that it has heard.
- A node that restarts with unchanged declarations does not overtake a live node with newer ones.
"""

from collections.abc import Callable

from msgspec import Struct

from tidegate.schemas.durations import duration_text
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.stored import dump
from tidegate.topology.ports import Clock, Log, RecordBatch
from tidegate.topology.roster import BEAT_MS, MEMORY_MS, NodeBeat, Roster

MEMBERS = ("members", 0)
CLOCK_SKEW_MS = 30_000
_CLOCK_STEP_MS = 5000


class Identity(Struct, frozen=True):
    """What a node keeps across restarts: its id, and which declarations it last started with."""

    id: str
    fingerprint: str = ""
    stamp_ms: int = 0


class Presence:
    def __init__(
        self,
        identity: Identity,
        remember: Callable[[Identity], None],
        host: str,
        fingerprint: str,
        log: Log,
        clock: Clock,
    ) -> None:
        self.roster = Roster()
        self.id = identity.id
        self.stamp_ms = 0  # 0 until it has read its own heartbeat, and so all earlier ones
        self.heard_ticks_ms = clock.ticks_ms()
        self._identity, self._remember = identity, remember
        self._host, self._fingerprint = host, fingerprint
        self._log, self._clock = log, clock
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

    def beat(self, partitions: list[int], restoring: list[int], lag: dict[str, int]) -> None:
        now_ms, self._beat_ticks_ms = self._clock.now_ms(), self._clock.ticks_ms()
        self._in_flight[now_ms] = self._beat_ticks_ms
        if len(self._in_flight) > 100:
            del self._in_flight[next(iter(self._in_flight))]
        about = (self.id, self._host, now_ms, self._fingerprint, self.stamp_ms)
        self._log.announce(dump(NodeBeat(*about, partitions, restoring, lag)))

    def hear(self, batch: RecordBatch) -> None:
        self._position = batch.position
        for record in batch.records:
            beat = self.roster.read(record.value, record.at_ms)
            if isinstance(beat, NodeBeat) and beat.id == self.id:
                self._hear_own_beat(beat.sent_ms, record.at_ms)

    @property
    def clock_is_checked(self) -> bool:
        """Whether the clock agreed with the broker's, and has not jumped since.

        A partition's clock never goes back, so one turn at a wrong time would do lasting harm.
        """
        origin_ms = self._clock.now_ms() - self._clock.ticks_ms()
        checked_ms = self._checked_origin_ms
        return checked_ms is not None and abs(origin_ms - checked_ms) < _CLOCK_STEP_MS

    @property
    def outdated(self) -> bool:
        """Whether a live node has newer declarations that differ from this node's.

        This node must then leave intake, or it would reject starts of workflows that are new.
        """
        newest = self.roster.newest_node()
        return (
            newest is not None
            and newest.stamp_ms > self.stamp_ms
            and newest.fingerprint != self._fingerprint
        )

    def _hear_own_beat(self, sent_ms: int, appended_ms: int) -> None:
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
        if not self.stamp_ms:
            self.roster.read_from_ms = appended_ms - (MEMORY_MS - CLOCK_SKEW_MS)
            self._choose_stamp(sent_ms)

    def _choose_stamp(self, now_ms: int) -> None:
        """Take a new highest stamp, unless that would let restarted old code undo a deploy."""
        before, newest = self._identity, self.roster.newest_node()
        unchanged = before.fingerprint == self._fingerprint
        if unchanged and newest is not None and newest.stamp_ms > before.stamp_ms:
            self.stamp_ms = before.stamp_ms
        else:
            self.stamp_ms = max(now_ms, self.roster.highest_stamp_ms + 1, before.stamp_ms + 1)
            self._remember(Identity(self.id, self._fingerprint, self.stamp_ms))
        self._beat_ticks_ms = None
