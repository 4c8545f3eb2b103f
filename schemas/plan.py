"""An app's declarations as data: all that the processors know of it. It holds no user code."""

from collections.abc import Iterable
from typing import Literal

from msgspec import field

from tidegate.schemas.keys import control_of
from tidegate.schemas.stored import Stored

Overlap = Literal["skip", "buffer", "cancel_other"]
Backfill = Literal["skip", "latest", "all"]
SingletonMode = Literal["skip", "cancel"]
AS_THE_APP = 0  # in place of a workflow's own `keep_runs`


class LimitRule(Stored):
    """A concurrency limit, throttle or rate limit. Permits are taken in rising `order`."""

    limit: int
    period_ms: int = 0
    order: int = 0
    max_waiting: int | None = None

    key_reads: str = ""  # a hash of what its key reads
    cost_reads: str | None = None  # the same, or None if it has no cost


class DebounceRule(Stored):
    period_ms: int
    timeout_ms: int | None = None

    def due_ms(self, first_ms: int, last_ms: int) -> int:
        quiet_ms = last_ms + self.period_ms
        return quiet_ms if self.timeout_ms is None else min(quiet_ms, first_ms + self.timeout_ms)


class BatchRule(Stored):
    max_size: int
    timeout_ms: int
    quiet_ms: int | None = None
    max_cost: int | None = None

    def due_ms(self, first_ms: int, last_ms: int) -> int:
        latest_ms = first_ms + self.timeout_ms
        return latest_ms if self.quiet_ms is None else min(latest_ms, last_ms + self.quiet_ms)


class ScheduleRule(Stored):
    cron: str
    timezone: str
    overlap: Overlap
    backfill: Backfill
    max_runtime_ms: int


class Scheduled(Stored):
    """What a schedule starts, and when. A declared one has no `id` and no `tenant`."""

    id: str | None
    workflow: str
    tenant: str | None
    rule: ScheduleRule


class Rules(Stored):
    """One workflow's declarations. `shape` changes when waiting payloads must be read again.

    `limits` names its entries in `Plan.limits`.
    """

    shape: str
    external: bool
    encrypt: bool
    debounce: DebounceRule | None
    batch: BatchRule | None
    singleton: SingletonMode | None
    limits: list[str]
    start_timeout_ms: int | None
    finish_timeout_ms: int | None
    cancel_grace_ms: int
    heartbeat_timeout_ms: int | None
    schedule: ScheduleRule | None
    version: str
    patches: list[str]
    gone_ms: int | None = None  # since when the app no longer declares it
    retired: tuple[str, ...] = ()  # patches that it has had, and has no more
    release_on_wait: bool = False

    edition: int = 0  # a hash of its limits as declared; 0 if it has none
    renamings: dict[int, dict[str, str]] = field(default_factory=dict)  # as `renamed`, by edition
    former: dict[str, LimitRule] = field(default_factory=dict)  # removed limits, the latest last
    keep_runs_ms: int | None = AS_THE_APP
    has_charges: bool = False  # some limit has a cost or is fair
    messages: tuple[str, ...] | None = None  # its signals and updates, named as in `ForMessage`


class Plan(Stored):
    workflows: dict[str, Rules] = field(default_factory=dict)
    limits: dict[str, LimitRule] = field(default_factory=dict)
    keep_runs_ms: int | None = None
    abandon_after_ms: int = 0
    max_crashes: int = 3
    stall_after_ms: int = 0
    record_steps: bool = True
    calls_on_stall: bool = False
    stamp_ms: int = -1  # the plan with the latest stamp governs
    heirs: dict[str, str] = field(default_factory=dict)  # a limit whose key changed: its successor
    fingerprint: str = ""  # of the declarations of the node that sent it
    renamed: dict[str, str] = field(default_factory=dict)  # declared name: stored name, if other
    stall_waits_after_ms: int | None = None

    def keeps_ms(self, workflow: str) -> int | None:
        """For how long a workflow's ended runs, ids and keys are kept. None is for ever."""
        rules = self.workflows.get(workflow)
        own_ms = AS_THE_APP if rules is None else rules.keep_runs_ms
        return self.keep_runs_ms if own_ms == AS_THE_APP else own_ms

    def stored_name(self, declared: str) -> str:
        """The name in a limit's addresses and in `limits`. It outlasts changes of the declared one.

        A name that is not declared comes back as it is, though it may be another's stored name.
        """
        return self.renamed.get(declared, declared)

    def declared_name(self, stored: str) -> str:
        """The name by which users know a limit, which follows from today's declarations alone."""
        return next((name for name, it in self.renamed.items() if it == stored), stored)

    def limit(self, control: str) -> LimitRule | None:
        """The rule of a limit, or of its successor. None if the limit was removed."""
        return self.limits.get(control) or self.limits.get(self.heirs.get(control, ""))

    def order_of(self, bucket: str) -> int:
        """Where a bucket comes in the order in which permits are taken."""
        rule = self.limit(control_of(bucket))
        return rule.order if rule else -1

    def in_order(self, buckets: Iterable[str]) -> tuple[str, ...]:
        """Sort buckets into today's order of asking them, which a deploy may have changed."""
        return tuple(sorted(buckets, key=self.order_of))
