"""One history: traffic under faults, then calm, then the passing of every retention."""

import logging
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from types import SimpleNamespace
from unittest.mock import patch

from tests.cluster.bodies import LARGE_BYTES
from tests.cluster.cluster import Cluster
from tests.cluster.faults import LEAST_FAULTS, Faults
from tests.cluster.schedules import Schedules
from tests.cluster.traffic import Traffic
from tests.cluster.world import Broken, World
from tidegate.processors import housekeeping
from tidegate.processors.events import join
from tidegate.processors.partition import BUDGET, Partition
from tidegate.processors.permits import counter
from tidegate.processors.requests import inbox, replies
from tidegate.processors.runs import children, dispatch, endings, waits, workers
from tidegate.processors.starts import posts
from tidegate.schemas import limits
from tidegate.schemas import records as r
from tidegate.topology import replay
from tidegate.topology.engine import (
    assigned,
    loop,
    pacing,
    standbys,
    transaction,
    turn_log,
    weighing,
)
from tidegate.topology.topics import DAY_MS
from tidegate.worker import lease, memory

_COUNTED = ("continued", "sent_again", "signal_unread")
_PATIENCE_MS = 300_000  # for all work to end, once the faults have


@dataclass
class Summary:
    starts: int
    injected: int  # the faults that the plan caused, without those that followed from them
    faults: Counter
    results: Counter  # receipts and outcomes by status, and some ledger entries by type
    digest: str  # of every committed transaction


class HistoryFailed(AssertionError):
    def __init__(self, seed, error):
        super().__init__(
            f"seed {seed}: {type(error).__name__}: {error}\n"
            f"again, with every event: python -m tests.cluster --seed {seed} --trace"
        )


def run(seed, trace=None):
    try:
        with started(seed, trace) as cluster:
            return _play(cluster.world, cluster)
    except Exception as error:
        raise HistoryFailed(seed, error) from error


@contextmanager
def started(seed, trace=None):
    world = World(seed, trace)
    with ExitStack() as stack:
        _rig(world, stack)
        slow_records = (pacing.SLOW_RECORDS, 2, 0)[seed % 3]
        stack.enter_context(patch.object(pacing, "SLOW_RECORDS", slow_records))
        yield stack.enter_context(closing(Cluster(world)))


def _rig(world, stack):
    """Small bounds make a short history spill, evict and overlap commits as a busy node does."""
    sized = partial(Partition, budget=world.pick(BUDGET, BUDGET, 30, 6))
    tiny = world.pick(False, True)
    monotonic = SimpleNamespace(monotonic=lambda: world.now_ms / 1000)
    stack.enter_context(patch.object(assigned, "Partition", sized))
    stack.enter_context(patch.object(replay, "Partition", sized))
    stack.enter_context(patch.object(pacing, "HEAVY_BYTES", world.pick(pacing.HEAVY_BYTES, 400, 1)))
    padding = world.pick(3, 10, 30)
    for module in (dispatch, transaction):
        stack.enter_context(patch.object(module, "PADDING", padding))
    if tiny:
        stack.enter_context(patch.multiple(standbys, UNUSED_MS=0, _NEAR_OFFSETS=3))
        stack.enter_context(patch.object(loop, "_GIVE_WAY_MS", 100))
        stack.enter_context(patch.multiple(weighing, ENOUGH_BYTES=1500, WEIGH_EVERY_MS=0))
        stack.enter_context(patch.object(turn_log, "TURNS_PER_LOG", 3))
        stack.enter_context(patch.object(assigned, "CACHED_ROWS", 8))
        stack.enter_context(patch.object(counter, "OWN_HOLDERS", 1))
        stack.enter_context(patch.object(assigned, "BUFFER_BYTES", 600))
        stack.enter_context(patch.object(dispatch, "DISPATCH_BYTES", 100))
        stack.enter_context(patch.object(limits, "JOURNAL_BYTES", 4 * LARGE_BYTES))
        stack.enter_context(patch.multiple(join, _MOST_OFFERS=2, CHUNK=2, SHARE=4))
        for module in (endings, housekeeping, posts, replies):
            stack.enter_context(patch.object(module, "SHARE", 1))
        for module in (waits, workers):
            stack.enter_context(patch.object(module, "CHUNK", 1))
        for module in (children, inbox):
            stack.enter_context(patch.object(module, "INLINE_BYTES", 0))
        bounds = {"BYTES_PER_RUN": 0, "LEAST_BYTES": 400, "QUEUE_BYTES": 150}
        stack.enter_context(patch.multiple(memory, **bounds))
    stack.enter_context(patch.object(lease, "time", monotonic))
    stack.callback(logging.disable, logging.root.manager.disable)
    logging.disable(logging.NOTSET if world.trace else logging.CRITICAL)


def _play(world, cluster):
    digest = blake2b(digest_size=8)
    cluster.kafka.on_commit.append(lambda it: digest.update(_bytes_of(it)))
    traffic, faults = Traffic(cluster), Faults(cluster)
    span_ms = world.between(4000, 12_000)
    traffic.plan(span_ms)
    schedules = Schedules(cluster, traffic)
    schedules.plan(span_ms)
    faults.plan(span_ms + 2000)
    world.run_for(span_ms + 3000)
    while faults.count < LEAST_FAULTS:
        faults.inject()
        world.run_for(500)
    faults.end()
    for _ in range(2):  # a delayed pause may come after the first
        traffic.clear_up()
        _settle(world, cluster, traffic)
        schedules.remove_all()
    _pass_retention(world, cluster, traffic)
    schedules.judge()
    offsets_ms, fixed = faults.clock_offsets_ms, cluster.blueprint.fixed
    timeouts_ms = {name: it.get("finish_timeout", 0) * 1000 for name, it in fixed.items()}
    cluster.checks.judge(max(offsets_ms) - min(offsets_ms), timeouts_ms)
    auditor = cluster.checks.auditor
    results = Counter(it.status for it in auditor.seen(r.Receipt) + auditor.seen(r.Outcome))
    results.update(it.type for it in auditor.seen(r.LedgerEntry) if it.type in _COUNTED)
    return Summary(len(auditor.starts), faults.count, world.faults, results, digest.hexdigest())


def _bytes_of(transaction):
    rows = [part or b"" for changes in transaction.rows.values() for it in changes for part in it]
    return b"".join([*rows, *(value for _, value, _ in transaction.outputs)])


def _settle(world, cluster, traffic):
    began_ms = cleared_ms = world.now_ms
    while traffic.unsent or not (cluster.is_idle() and cluster.has_current_standbys()):
        if world.now_ms - began_ms > _PATIENCE_MS:
            counts = [meta.counts for meta in cluster.checks.metas()]
            raise Broken(f"work is stuck after the faults have ended: {counts} {traffic.live}")
        if world.now_ms - cleared_ms > 15_000:
            cleared_ms = world.now_ms
            traffic.clear_up()
            cluster.end_named_hangs()
        world.run_for(500)
    for node in cluster.nodes:
        cluster.checks.stores(node)
        for number in node.engine.standbys.lag:
            cluster.checks.store(node, number)


def _pass_retention(world, cluster, traffic):
    """Twice, because what expires may be remembered for a while in its turn."""
    away = cluster.nodes[1:2] if world.chance(0.3) else []
    for node in away:
        node.stop()
        world.run_for(1000)
    for returning in ([], away):
        world.note("two days pass")
        cluster.kafka.compact()
        world.now_ms += 2 * DAY_MS
        cluster.kafka.compact()
        for node in returning:
            world.struck("store that missed deletes", node.id)
            cluster.start_node_after(0, node.disk)
        world.run_for(1000)
        _settle(world, cluster, traffic)
