"""Judges a history by the promises, from public records and the declarations alone.

    auditor = Auditor(app)
    auditor.sent("starts", {"workflow": "w", "payload": {}, "id": "a"}, at_ms)
    auditor.deployed(changed_app, at_ms)
    auditor.saw(*receipts, *admissions, *outcomes, *replies)
    auditor.check()

By default it assumes nothing of the order of records or the time that hops take, so it serves a
real broker. It cannot read encrypted payloads, and takes a tenant to use a start id once.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict, namedtuple
from heapq import heappop, heappush
from itertools import accumulate

import msgspec

from tests.support import promptness
from tests.support.history import UNREADABLE, History, items_of, name_of
from tidegate.schemas import records as r
from tidegate.schemas.limits import BATCH_BYTES

_READS = ("describe", "result", "watch", "list")
Taken = namedtuple("Taken", "run most most_ever cost")  # a run's part of one bucket


class Auditor(History):
    """`instant`: hops take no time and records are seen in order, so promptness is judged too.

    `deploy_lag_ms`: how long old declarations may still govern after `deployed`.
    `skew_ms`: how far two partitions' clocks may differ.
    `children`: the workflows that runs start, whose receipts answer to no input.
    """

    def __init__(self, app, *, instant=False, deploy_lag_ms=0, skew_ms=0, children=()):
        super().__init__(app)
        self.instant, self.children = instant, children
        self.settled = defaultdict(list)  # by run id, the costs that its body has settled
        self.deploy_lag_ms, self.skew_ms = deploy_lag_ms, skew_ms

    def check(self, *, settled=True):
        found = self.violations(settled=settled)
        assert not found, f"{len(found)} violations:\n" + "\n".join(found[:20])

    def violations(self, *, settled=True):
        """`settled`: all is worked off and read, so what is missing will never come."""
        runs = self.runs()
        found = [
            *self._receipts(settled),
            *self._outcomes(runs, settled),
            *self._replies(settled),
            *self._tenants(runs),
            *self._batches(runs, settled),
            *self._slots(runs),
            *self._throttles(runs),
            *self._rates(runs),
            *self._idempotency(runs),
        ]
        if self.instant:
            found += promptness.violations(self, runs)
        return found

    # Promise 1: exactly one receipt, outcome and reply.

    def _receipts(self, settled):
        receipts = defaultdict(list)
        for it in self.seen(r.Receipt):
            receipts[name_of(it)].append(it)
        for name, each in receipts.items():
            statuses = [it.status for it in each]
            # A rejected start can be sent again under its id.
            # An erase frees an id, also one that an event gives its start.
            most = len(self.starts.get(name, ())) or (
                len(each) if self.erased_between(name[2], 0, math.inf) else 1
            )
            settling = [it.at for it in each if it.status != "rejected"]
            again = settling[1:] and not self.erased_between(name[2], min(settling), max(settling))
            if again or len(statuses) > most:
                yield f"start {name} has {len(each)} receipts: {statuses}"
            for it in each:
                stands_in = it.status in ("superseded", "duplicate", "skipped")
                if stands_in != (it.instead is not None) or it.instead == it.start_id:
                    yield f"start {name} is {it.status}, with instead={it.instead!r}"
                elif settled and stands_in and name_of(it, it.instead) not in receipts:
                    yield f"start {name} gave way to {it.instead!r}, which has no receipt"
        for name in self.starts if settled else ():
            if name[1] is not None and name not in receipts:
                yield f"start {name} has no receipt"
        again = {it.detail["start_id"] for it in self.ledger("sent_again")}
        unasked = Counter(it[0] for it in receipts if it not in self.starts and it[1] not in again)
        for workflow in {*unasked, *(name[0] for name in self.starts)} - {""}:
            due = sum(len(it) for name, it in self.starts.items() if name[:2] == (workflow, None))
            got = unasked[workflow]
            if (got > due and not self._starts_itself(workflow)) or (settled and got < due):
                yield f"workflow {workflow!r} has {got} receipts for {due} starts without an id"

    def _starts_itself(self, workflow):
        handlers = {it.on_failure for each in self.catalogs() for it in each.workflows.values()}
        declared = any(it.triggers or it.schedule for it in self.versions(workflow))
        ops = [it.fields for it in self.inputs["controls"]]
        declared |= any((it.get("op"), it.get("workflow")) == ("schedule", workflow) for it in ops)
        return declared or workflow in handlers or workflow in self.children

    def _outcomes(self, runs, settled):
        for kind, word in ((r.Admission, "admissions"), (r.Outcome, "outcomes")):
            for name, count in Counter(
                (it.run_id, it.generation) for it in self.seen(kind)
            ).items():
                if count > 1:
                    yield f"run {name} has {count} {word}"
                if settled and name not in runs:
                    yield f"run {name} has an outcome and no admission"
        for (run_id, generation), run in runs.items():
            before = runs.get((run_id, generation - 1))
            if run.outcome is None:
                if settled:
                    yield f"{run} has no outcome"
            elif run.outcome.admitted_at != run.at or run.until < run.at:
                yield f"{run} does not agree with its outcome {run.outcome}"
            if settled and generation > 1 and (before is None or before.until > run.at):
                yield f"{run} does not follow the end of the generation before"
        for it in self.seen(r.Receipt) if settled else ():
            if it.status == "admitted" and (it.run_id, 1) not in runs:
                yield f"start {it.start_id!r} was admitted, and run {it.run_id} has no admission"

    def _replies(self, settled):
        asked = defaultdict(list)
        for it in self.inputs["controls"]:
            asked[it.text("id"), it.text("tenant")].append(it.fields.get("op"))
        replies = defaultdict(list)
        for it in [*self.seen(r.Reply), *self.seen(r.WatchReply)]:
            reply = msgspec.json.encode([it.status, it.result, it.reason])
            replies[it.request_id, it.tenant].append(reply)
        erased = any("erase" in ops for ops in asked.values())  # that forgets replies too
        for name, ops in asked.items():
            got = replies[name]
            if name[0] and (len(got) > len(ops) or (settled and not got)):
                yield f"request {name} was sent {len(ops)} times and has {len(got)} replies"
            elif ops[-1] not in _READS and len(set(got)) > 1 and not erased:
                yield f"request {name} has replies that differ: {got}"

    def _tenants(self, runs):
        """A run is of the tenant of each of its starts, and so is its outcome."""
        for run in runs.values():
            owners = {it.tenant for it in (run.admission, *run.receipts, run.outcome) if it}
            if len(owners) > 1:
                yield f"{run} mixes the tenants {owners}"

    # Promise 2: no limit is exceeded.

    def _governing(self, run):
        """The versions of a run's workflow that may have routed it, and that may have let it in."""
        workflow = run.admission.workflow
        sent = [getattr(self.first_sent(*name_of(it)), "at", None) for it in run.receipts]
        since = min(sent) if sent and None not in sent else -math.inf
        if any(it.debounce or it.batch or it.singleton for it in self.versions(workflow)):
            since = -math.inf  # it may have taken the place of an older start
        lag = self.deploy_lag_ms
        routed = self.versions(workflow, since - lag, run.at + self.skew_ms)
        return routed, self.versions(workflow, run.at - lag, run.at + self.skew_ms) or routed

    def _buckets(self, runs, limits_of):
        """Runs by limit and key. A limit binds the starts that were sent under it."""
        buckets = defaultdict(list)
        for run in runs.values():
            routed, current = self._governing(run)
            if not routed:
                continue
            declared, items = routed[-1], items_of(routed[-1], run.admission)
            for name, (reader, *_) in limits_of(declared).items():
                key = self.key(declared, reader, items[0])
                labels = {
                    name in limits_of(it) and _label(name, *limits_of(it)[name]) for it in routed
                }
                if key is not UNREADABLE and len(labels) == 1:
                    most = max(limits_of(it)[name][1] for it in current)
                    most_ever = max(limits_of(it)[name][1] for it in routed)
                    tenant = run.admission.tenant if name.startswith("singleton/") else None
                    raised = self.most_set(name, run.at + self.skew_ms)
                    cost = min(self._cost(it, limits_of(it)[name][2], items) for it in routed)
                    taken = Taken(run, max(most, raised), max(most_ever, raised), cost)
                    buckets[name, key, tenant].append(taken)
        return buckets

    def _cost(self, declared, reader, items):
        costs = [self.read(declared, reader, item) for item in items] if reader else [1]
        return sum(1 if each is UNREADABLE else each for each in costs)

    def _shortest_period(self, name):
        flows = [it for each in self.catalogs() for it in each.workflows.values()]
        return min(
            it.period_ms for flow in flows for it in flow.permits + flow.rates if it.name == name
        )

    def _slots(self, runs):
        def limits_of(declared):
            found = _terms(declared.permits, "concurrency")
            if declared.singleton:
                found[f"singleton/{declared.name}"] = (declared.singleton_key, 1, None)
            return found

        for bucket, members in self._buckets(runs, limits_of).items():
            ends, held = [], 0
            for run, most, _, cost in sorted(members, key=lambda it: self._span(it.run)):
                begin, end = self._span(run)
                while ends and ends[0][0] <= begin:
                    held -= heappop(ends)[1]
                if end < begin:  # shorter than the skew, so nothing shows when it ran
                    continue
                if (held := held + cost) > most:
                    yield f"{bucket} has {held} runs at once, over {most}, with {run}"
                # No record tells when a run frees its slots to wait, so it counts only at first.
                frees = any(it.release_on_wait for it in self.versions(run.admission.workflow))
                is_singleton = bucket[0].startswith("singleton/")
                heappush(ends, (begin if frees and not is_singleton else end, cost))

    def _span(self, run):
        return (run.began, run.ended) if self.instant else (run.at, run.until - self.skew_ms)

    def _throttles(self, runs):
        """A run counts as the least of its estimate and what it settled: overruns are allowed."""
        settled = defaultdict(list, {name: [*each] for name, each in self.settled.items()})
        for it in self.inputs["controls"]:
            if isinstance(it.fields.get("cost"), int):
                settled[it.text("run_id")].append(it.fields["cost"])
        buckets = self._buckets(runs, lambda it: _terms(it.permits, "throttle"))
        for bucket, members in buckets.items():
            period_ms = self._shortest_period(bucket[0]) - self.skew_ms
            members.sort(key=lambda each: (each.run.at, each.run.began))
            times = [it.run.at for it in members]
            costs = [min([it.cost, *settled[it.run.admission.run_id]]) for it in members]
            sums = [0, *accumulate(costs)]
            for index, (run, most, _, cost) in enumerate(members):
                since = min(index, bisect_right(times, run.at - period_ms))
                if (count := cost + sums[index] - sums[since]) > most:
                    yield f"{bucket} has {count} admissions in a window, over {most}, with {run}"

    def _rates(self, runs):
        firsts = {name: run for name, run in runs.items() if name[1] == 1}
        buckets = self._buckets(firsts, lambda it: _terms(it.rates, "rate_limit"))
        arrivals = self._arrivals(firsts) if buckets else {}
        for bucket, members in buckets.items():
            period_ms, most = self._shortest_period(bucket[0]), max(it[2] for it in members)
            known = [(arrivals[it.run.admission.run_id], it.cost) for it in members]
            spans = sorted((*span, cost) for span, cost in known if span)
            for index, (earliest, *_) in enumerate(spans):
                near = spans[index : bisect_right(spans, (earliest + period_ms, -1))]
                count = sum(cost for _, latest, cost in near if latest < earliest + period_ms)
                if count > most:
                    yield f"{bucket} let {count} arrivals pass from {earliest} on, over {most}"

    def _arrivals(self, runs):
        """The span in which lies the arrival that each run was counted at, where that is known.

        It is that of the start which first had its place: one of its own, one that it superseded,
        or a cancelled item of its batch.
        """
        folded, cancelled = defaultdict(list), defaultdict(list)
        for it in self.seen(r.Receipt):
            if it.status == "superseded":
                folded[name_of(it, it.instead)].append(name_of(it))
            if it.status in ("cancelled", "superseded", "abandoned"):
                cancelled[it.workflow].append(it)
        spans = {}
        for (run_id, _), run in runs.items():
            workflow, ids = run.admission.workflow, [name_of(it) for it in run.receipts]
            versions = self.versions(workflow)
            if any(it.batch for it in versions):
                ids += [name_of(it) for it in cancelled[workflow] if it.at <= run.at]
            elif any(it.debounce for it in versions):
                for name in ids:
                    ids += folded.pop(name, ())
            times = [getattr(self.first_sent(*it), "arrival", None) for it in ids]
            freed = [it for it in ids if self.erased_between(it[2], 0, math.inf)]
            times += [sent.arrival for it in freed for sent in self.starts.get(it, ())]
            spans[run_id] = (min(times), max(times)) if times and None not in times else None
        return spans

    def _idempotency(self, runs):
        keeps = [it.keep_runs_ms or math.inf for it in self.catalogs()]
        holders, unread = {}, {it.subject for it in self.ledger("signal_unread")}
        for run in sorted(runs.values(), key=lambda run: run.at):
            routed, _ = self._governing(run)
            readers = [it.idempotency_key for it in routed]
            if run.admission.generation > 1 or not readers or None in readers:
                continue
            if len({it.label for it in readers}) > 1:
                continue
            for item in items_of(routed[-1], run.admission):
                value = self.key(routed[-1], readers[-1], item)
                name = (run.admission.workflow, readers[-1].label, value, run.admission.tenant)
                earlier = holders.get(name)
                is_held = earlier and run.at < earlier.until + min(keeps)
                is_held = is_held and not self.erased_between(name[-1], earlier.at, run.at)
                if value is not UNREADABLE and is_held and not run.replaces(earlier):
                    yield f"idempotency key {name} ran twice: {earlier} and {run}"
                if run.admission.start_id not in unread:  # its dead letter frees the key
                    holders[name] = run

    def _batches(self, runs, settled):
        for run in runs.values():
            routed, _ = self._governing(run)
            if run.admission.generation > 1 or not routed:
                continue
            declared = next((it for it in routed if it.batch), routed[-1])
            items = items_of(declared, run.admission)
            if settled and len(run.receipts) != len(items):
                yield f"{run} has {len(items)} items and {len(run.receipts)} receipts"
            if settled and run.admission.start_id not in [it.start_id for it in run.receipts]:
                yield f"{run} names a start that was not admitted to it"
            if not declared.batch:
                continue
            most = max(it.batch.max_size for it in routed if it.batch)
            size = len(msgspec.json.encode(run.admission.payload))
            if len(items) > most or (len(items) > 1 and size > BATCH_BYTES):
                yield f"{run} is a batch of {len(items)} items and {size} bytes, over its limits"
            if len(items) > 1 and all(it.batch_cost for it in routed):
                cost = min(self._cost(it, it.batch_cost, items) for it in routed)
                if cost > max(it.batch.max_cost for it in routed):
                    yield f"{run} is a batch that costs {cost}, over its max_cost"
            keyed = [{self.key(it, it.batch_key, item) for item in items} for it in routed]
            if min(map(len, keyed)) > 1:
                yield f"{run} mixes the batch keys {keyed[-1]}"


def _terms(limits, kind):
    return {it.name: (it.key, it.limit, it.cost) for it in limits if it.kind == kind}


def _label(name, key, _limit, cost):
    """A throttle or rate limit that loses its cost may begin a new count."""
    return key and key.label, cost is None or name.startswith("concurrency/")
