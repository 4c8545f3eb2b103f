"""A `Simulation` that is audited, with the faults that the public one cannot be made to have."""

import random
from contextlib import contextmanager

from tests.support.auditor import Auditor
from tidegate import App, Simulation
from tidegate.processors.partition import Partition
from tidegate.processors.rehoming import rehome
from tidegate.processors.store import Tables
from tidegate.schemas.commands import Command
from tidegate.schemas.effects import Effects, load_command
from tidegate.schemas.stored import dump
from tidegate.topology.memory import MemoryBacking

# The meta row, declarations, schedules, steps' limits and the counts of ended runs.
PERMANENT_TABLES = {"M", "P", "C", "Y", "+"}


def declare(payload=dict, *, settings=None, **controls):
    """An app whose workflow `w` has these controls, with an event `gone` and a handler."""
    app = App("rules", **(settings or {}))
    app.event("gone", key="k")
    app.external("w", payload, **controls)
    app.external("handler")
    return app


class Rig(Simulation):
    """Runs last `runs` seconds. With None, they last until the test calls `finish`."""

    def __init__(self, app, *, runs=0, partitions=5, start=0, budget=None, instant=True):
        self.auditor = Auditor(app, instant=instant)
        super().__init__(app, partitions=partitions, start=start, run_for=runs)
        self.stop_worker()
        self.node = self._engine.node
        self._feed, self._engine.feed = self._engine.feed, self._feed_audited
        if budget is not None:
            self.node._budget = budget
            self.restart_node()

    def __exit__(self, error, *_):
        if error is None:
            self.auditor.check(settled=False)
        self.close()

    def _feed_audited(self, topic, key, value):
        self.auditor.sent(topic, value, self.node.now_ms)
        return self._feed(topic, key, value)

    def _on_record(self, record):
        super()._on_record(record)
        self.auditor.saw(self._log[-1])

    def deploy(self, app, **how):
        self.auditor.deployed(app, self.node.now_ms)
        super().deploy(app, **how)

    # Sending.

    def at(self, seconds):
        self.advance_to(seconds)
        return self

    def go(self, *ids, workflow="w", runs=None, delay=None, tenant=None, **payload):
        """Start one for each id. Its payload holds the id, and `k` unless that is given."""
        for each in ids:
            fields = {"id": each, "k": "a", **payload}
            handle = self.start(workflow, fields, id=each, runs=runs, delay=delay, tenant=tenant)
        return handle

    def drain(self):
        """Work everything off, and hold the history to all the promises."""
        self.run_until_idle()
        self.auditor.check()
        return self

    # Reading.

    def fates(self, workflow="w"):
        found = [it for it in self.receipts() if it.workflow == workflow]
        return {it.start_id: (it.status, it.at / 1000) for it in found}

    def receipt(self, start_id):
        (found,) = [it for it in self.receipts() if it.start_id == start_id]
        return found

    def run_id(self, start_id):
        return self.receipt(start_id).run_id

    def ran(self, workflow="w"):
        return [(it.start_id, it.at / 1000) for it in self.admissions() if it.workflow == workflow]

    def batches(self):
        found = [it for it in self.admissions() if it.workflow == "w"]
        return [([item["id"] for item in it.payload["items"]], it.at / 1000) for it in found]

    def ended(self, workflow="w"):
        found = [it for it in self.outcomes() if it.workflow == workflow]
        return [(it.start_id, it.status, it.at / 1000) for it in found]

    def reports(self):
        return [it.payload for it in self.admissions() if it.workflow == "handler"]

    def ledger(self, kind):
        return [it for it in self.records("ledger") if it.type == kind]

    # Faults.

    @contextmanager
    def unread(self):
        """What is sent meanwhile passes intake, and no partition reads it until the end."""
        self._engine.settle = lambda: None
        try:
            yield
        finally:
            del self._engine.settle
            self._engine.settle()

    @contextmanager
    def outage(self):
        """No node runs, while `jump` moves the clock."""
        self.auditor.instant = False
        with self.unread():
            yield

    def jump(self, seconds):
        """Set the clock, either way, and fire nothing."""
        self.node.now_ms = round(seconds * 1000)
        return self

    def deliver(self, hops, seed=0):
        """Have partitions, drawn at random, take one turn each with one unread command."""
        node, draw = self.node, random.Random(seed)
        node.flush()
        for _ in range(hops):
            node._emit()
            busy = [it.number for it in node.partitions if it.turn.meta.spilled]
            if not (busy := sorted({*busy, *node.effects.commands})):
                break
            partition = node.partitions[number := draw.choice(busy)]
            partition.begin(node.now_ms, node.effects)
            if not partition.spent and (log := node.effects.commands.get(number)):
                partition.apply(load_command(dump(log.pop(0))))
                if not log:
                    del node.effects.commands[number]
            node.backings[number].write(partition.end(0))
            partition.open(node.now_ms, node.effects)
        node._emit()
        self._wake()

    def repartition(self, partitions):
        node = self.node
        node._emit()
        node.flush()
        unread = [node.effects.commands.get(n, []) for n in range(len(node.backings))]
        self.take_over(rehome(node.backings, unread, partitions), partitions)

    def take_over(self, placed, partitions):
        """Go on from what `rehome` gives."""
        node = self.node
        backings, effects = [MemoryBacking() for _ in range(partitions)], Effects(partitions)
        for number, item in placed:
            if isinstance(item, Command):
                effects.commands[number].append(item)
            else:
                assert backings[number].get(item[0]) is None, f"two rows have the key {item[0]}"
                backings[number].write([item])
        node.load(backings)
        node.effects = effects
        self._wake()
        self._engine.settle()

    def _wake(self):
        """The simulator expects no partition to be left with spilled commands."""
        for number in range(len(self.node.partitions)):
            self.node._apply(number, [])

    # The stores.

    def stored(self):
        self.node.flush()
        return self.node.backings

    def leftovers(self):
        """The rows that are neither declarations, schedules nor an idle partition's meta row."""
        self.node.flush()
        found = []
        for number, backing in enumerate(self.node.backings):
            turn = Partition(number, len(self.node.backings), backing).turn
            tables, meta = turn.tables(), turn.meta
            timers = {f"T.\x00{it.timer}" for _, it in turn.calendars.scan("", 100)}
            for key, value in backing.rows.items():
                if (name := key.decode())[0] not in PERMANENT_TABLES and name not in timers:
                    found.append((name, tables[name[0]].load(value)))
            found += [meta] if meta.counts or meta.held or meta.spilled else []
        return found

    def unsaved_rows(self):
        """The cached rows that differ from their stored bytes, as after a forgotten `put`."""
        self.node.flush()
        found = []
        for partition, backing in zip(self.node.partitions, self.node.backings, strict=True):
            for code, table in Tables.tables(partition.turn).items():
                for key, row in table._cache.items():
                    stored = backing.get((code + key).encode())
                    if row != (stored and table.load(stored)):
                        found.append((code, key, row))
        return found
