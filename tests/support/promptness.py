"""The checks that hold only when hops take no time: nothing waits, or is refused, without cause.

A permit or a singleton that an ended run kept, and a full key that delays another, both show as a
start that waits although each of its limits has room.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from itertools import pairwise

from tests.support.history import UNREADABLE, items_of, name_of
from tidegate.processors.permits import bids
from tidegate.schemas import records as r


def violations(history, runs):
    receipts = {name_of(it): it for it in history.seen(r.Receipt)}
    return [
        *_needless_waits(history, runs, receipts),
        *_needless_skips(runs, receipts),
        *_missed_cancels(history, receipts),
    ]


def _needless_skips(runs, receipts):
    ends = defaultdict(int)
    for (run_id, _), run in runs.items():
        ends[run_id] = max(ends[run_id], run.until)
    for it in receipts.values():
        if it.status == "skipped" and (holder := receipts.get(name_of(it, it.instead))):
            until = ends[holder.run_id] if holder.run_id else holder.at
            if until < it.at:
                yield f"start {it.start_id!r} was skipped for {it.instead!r}, which had ended"


def _missed_cancels(history, receipts):
    """A start whose keyed event came while it waited never runs."""
    if len(history.deploys) > 1:
        return
    catalog, events, ids = history.deploys[0][1], defaultdict(list), set()
    for it in history.inputs["events"]:
        kind, name = catalog.events.get(it.fields.get("name")), (it.text("id"), it.text("tenant"))
        if kind and (name[0] is None or (kind, name) not in ids):
            ids.add((kind, name))
            events[kind.name, history.key(kind, kind.key, it.fields.get("payload"))].append(it)
    for name, receipt in receipts.items():
        if receipt.status != "admitted" or (sent := history.first_sent(*name)) is None:
            continue
        declared = catalog.workflows[name[0]]
        for entry in [it for it in declared.cancellers if it.match is None]:
            key = history.key(declared, entry.key, sent.fields.get("payload"))
            for event in events[entry.event, key]:
                at, reaches = event.at, name[2] is None or event.text("tenant") in (None, name[2])
                if (
                    reaches
                    and sent.order < event.order
                    and at < receipt.at
                    and at - sent.at <= (entry.within_ms or math.inf)
                ):
                    yield f"start {name} ran at {receipt.at}, after its cancel_on event at {at}"


def _needless_waits(history, runs, receipts):
    judged = _workflows_to_judge(history)
    taken = _occupancy(history, runs)
    moments = [at for at, _ in history.deploys] + [it.at for it in history.inputs["controls"]]
    last_ms = max((it.at for each in history.outputs.values() for _, it in each), default=0)
    for name in history.starts:
        receipt, sent = receipts.get(name), history.first_sent(*name)
        if name[0] not in judged or name[1] is None or sent is None:
            continue
        if len(history.starts[name]) > 1 and history.erased_between(name[2], 0, math.inf):
            continue  # it may have two lives
        if receipt is not None and receipt.status == "rejected":
            continue
        versions = history.versions(name[0])
        ready_ms = sent.arrival + _longest_collapse_ms(versions)
        until_ms = last_ms + 1 if receipt is None else receipt.at
        buckets = _buckets(history, versions[0], sent.fields.get("payload"), name[2])
        ends = [at for bucket in buckets for at in taken[bucket][1]]
        for at in sorted({ready_ms, *ends, *moments}) if ready_ms < until_ms else ():
            if ready_ms <= at < until_ms and not _has_cause(history, name[0], buckets, taken, at):
                yield f"start {name} still waited at {at}, although all its limits had room"
                break


def _longest_collapse_ms(versions):
    debounce = max((it.debounce.period_ms for it in versions if it.debounce), default=0)
    return debounce + max((it.batch.timeout_ms for it in versions if it.batch), default=0)


def _buckets(history, declared, payload, tenant=None):
    """Narrowest first, by the documented rule and not by the order that is being judged."""
    readers = {it.name: it.key for it in sorted(declared.permits, key=_width)}
    if declared.singleton:
        readers[f"singleton/{declared.name}/{tenant}"] = declared.singleton_key
    return [(name, history.key(declared, reader, payload)) for name, reader in readers.items()]


def _width(limit):
    return limit.key is None, limit.pool or "", -limit.key.fields if limit.key else 0


def _occupancy(history, runs):
    """For each bucket, the sorted times at which a permit was taken, and was given back."""
    taken = defaultdict(lambda: ([], []))
    for run in runs.values():
        versions = history.versions(run.admission.workflow)
        item = items_of(versions[0], run.admission)[0]
        for bucket in _buckets(history, versions[0], item, run.admission.tenant):
            periods = [it.period_ms for v in versions for it in v.permits if it.name == bucket[0]]
            taken[bucket][0].append(run.at)
            taken[bucket][1].append(run.at + max(periods) if any(periods) else run.until)
    for begins, ends in taken.values():
        begins.sort()
        ends.sort()
    return taken


def _has_cause(history, workflow, buckets, taken, at):
    declared = history.catalogs(at, at)[-1].workflows[workflow]
    limits = {it.name: it.limit for it in declared.permits}
    for bucket in buckets:
        begins, ends = taken[bucket]
        if bisect_right(begins, at) - bisect_right(ends, at) >= limits.get(bucket[0], 1):
            return True
    paused = set()
    for it in history.inputs["controls"]:
        op, tenant = it.fields.get("op"), it.fields.get("tenant")
        if it.at <= at and it.fields.get("workflow") == workflow:
            if op == "pause":
                paused.add(tenant)
            elif op == "unpause":
                paused.discard(tenant)
    return bool(paused)


def _workflows_to_judge(history):
    """Those in which each limit's key settles the next one's, also in a pool's other members.

    Elsewhere a start that insists may keep a permit idle, so those count only if none ever does.
    One whose controls a deploy added, removed or gave another key is left out. So is one with a
    cost or an override, where room for a start is not room for the one ahead of it.
    """
    following, spoiled = defaultdict(set), set()
    first = history.deploys[0][1].workflows
    for name in {name for each in history.catalogs() for name in each.workflows}:
        versions = history.versions(name)
        if len(versions) < len(history.deploys) or len(set(map(_outline, versions))) > 1:
            spoiled |= {name, *(it.name for each in versions for it in each.permits)}
        spoiled |= {it.name for each in versions for it in each.permits if it.cost}
    spoiled |= {it.text("name") for it in history.inputs["controls"]}
    payloads = [
        (w, it.fields.get("payload")) for (w, *_), all in history.starts.items() for it in all
    ]
    for it in history.seen(r.Admission):
        payloads += [(it.workflow, items_of(history.versions(it.workflow)[0], it)[0])]
    for name, payload in payloads:
        if name in first:
            chain = _buckets(history, first[name], payload)[: len(first[name].permits)]
            if all(key is not UNREADABLE for _, key in chain):
                for bucket, after in pairwise([*chain, None]):
                    following[bucket].add(after)
    if math.inf > bids.PATIENCE:
        spoiled |= {bucket[0] for bucket, after in following.items() if len(after) > 1}
    return {
        name
        for name, declared in first.items()
        if not spoiled & {name, *(it.name for it in declared.permits)}
    }


def _outline(declared):
    singleton = declared.singleton, declared.singleton_key and declared.singleton_key.label
    permits = [(it.name, it.key and it.key.label) for it in declared.permits]
    return (singleton, declared.payload.shape, *permits)
