"""Everybody outside the cluster: producers, operators and the executors of external runs."""

from itertools import count

import msgspec

from tests.cluster.bodies import LARGE_BYTES, PLOTS
from tests.cluster.messages import FIRST_MESSAGE
from tests.support.oversize import oversize_runs
from tidegate.schemas import records as r
from tidegate.schemas.limits import PAYLOAD_BYTES
from tidegate.topology.ports import BY_KEY

LEAST_STARTS = 50
_TARGETED = ("cancel", "cancel", "terminate", "describe", "signal", "signal", "update", "restart")
# Too large to lie in its run's row, to share an envelope, to be any larger, and to be taken.
_LARGE_PAYLOADS = (5000, 5000, LARGE_BYTES, LARGE_BYTES, PAYLOAD_BYTES - 200, PAYLOAD_BYTES)
_GARBAGE = (None, b"not json", b"[]", b"\xc3\x01broken", b'{"workflow": 7}')


class Traffic:
    def __init__(self, cluster):
        self._cluster, self._world, self._checks = cluster, cluster.world, cluster.checks
        self._blueprint = cluster.blueprint
        self._numbers = count(1)
        self._starts, self._runs, self._paused = [], [], []
        self.live = {}  # the workflow of each run that has no outcome
        self.unsent = 0
        self._large_odds = self._world.pick(0, 0, 0.05, 0.3)
        cluster.kafka.on_commit.append(self._read)

    def plan(self, span_ms):
        """In bursts, so that starts meet each other at the controls."""
        world = self._world
        actions = [self._start] * world.between(LEAST_STARTS, LEAST_STARTS + 10)
        actions += [self._event] * 6 + [self._op] * 10 + [self._pause, self._garbage, self._erase]
        actions += [self._set_limit]
        bursts = [world.between(0, span_ms) for _ in range(world.between(4, 12))]
        for action in actions:
            self._later(world.pick(*bursts) + world.pick(0, 0, world.between(0, 700)), action)

    def send(self, topic, value, key=None):
        """A producer may be held up, and may send again what it saw no acknowledgement of."""
        world = self._world
        data = msgspec.json.encode(value)
        key = (key or str(next(self._numbers))).encode()
        if world.chance(0.01):
            world.struck("delayed input")
            self._later(world.between(500, 5000), self._append, topic, key, data)
        else:
            self._append(topic, key, data)
        if "id" in value and world.chance(0.02):
            world.struck("repeated input")
            self._later(world.between(0, 5000), self._append, topic, key, data)

    def ask(self, op, **fields):
        self.send("controls", {"op": op, "id": f"q{next(self._numbers)}", **fields})

    def clear_up(self):
        """What only an operator can end: pauses, runs whose code is gone, and oversize work."""
        for name in self._paused:
            self.ask("unpause", workflow=name)
        for run_id in oversize_runs(self._checks.state):
            self.ask("terminate", run_id=run_id)
        for run_id, workflow in self.live.items():
            if workflow in self._blueprint.removed and workflow not in self._blueprint.external:
                self.ask("terminate", run_id=run_id)

    def _later(self, delay_ms, action, *args):
        def act():
            self.unsent -= 1
            action(*args)

        self.unsent += 1
        self._world.after(delay_ms, act)

    def _append(self, topic, key, data):
        self._world.note("input", topic, data[:500].decode())
        self._cluster.kafka.append(topic, BY_KEY, key, data)
        self._checks.auditor.sent(topic, data, self._world.now_ms)

    def _item(self):
        between = self._world.between
        return {
            "tenant": f"t{between(0, 2)}",
            "doc": f"d{between(0, 5)}",
            "rank": between(0, 2),
            "plot": self._world.pick(*PLOTS),
            "ms": between(1, 1200),
        }

    def _start(self):
        world, item = self._world, self._item()
        start = {"workflow": world.pick(*self._blueprint.names), "payload": item}
        start |= {"id": f"s{next(self._numbers)}", "tenant": item["tenant"]}
        if self._starts and world.chance(0.15):  # the id of another tenant's start
            other = world.pick(*self._starts[-6:])
            twin = other | {"tenant": item["tenant"]}
            if twin not in self._starts:
                start |= {"workflow": twin["workflow"], "id": twin["start_id"]}
        if world.chance(0.8 if start["workflow"] == self._blueprint.entity else 0.03):
            item["plot"] = world.pick("entity", "entity", "entity", item["plot"])
            start["signal"] = {"name": "go", "payload": FIRST_MESSAGE + next(self._numbers)}
        if world.chance(self._large_odds):
            world.struck("large payload")
            item["bulk"] = "x" * world.pick(*_LARGE_PAYLOADS)
        if world.chance(0.1):
            start["delay"] = world.pick(0.5, 3)
        if world.chance(0.02):
            del item["doc"]
        self._starts.append(
            {"workflow": start["workflow"], "start_id": start["id"], "tenant": item["tenant"]}
        )
        if world.chance(0.02):  # it overtakes its start
            self.ask("cancel", **self._starts[-1])
        self.send("starts", start, world.pick(None, item["tenant"]))

    def _event(self):
        name, item = self._world.pick("gone", "gone", "ping", "made"), self._item()
        event = {"name": name, "payload": item, "id": f"e{next(self._numbers)}"}
        self.send("events", event | {"tenant": self._world.pick(None, item["tenant"])})

    def _erase(self):
        if self._world.chance(0.25):
            self.ask("erase", tenant="t2")

    def _op(self):
        world = self._world
        op = world.pick(*_TARGETED, "list", "release_budget")
        if op == "list":
            self.ask(op, kind=world.pick("runs", "waiting"))
        elif op == "release_budget":
            self.ask(op, budget="money")
        elif self._starts:
            target = world.pick(*self._starts[-12:]) | world.pick({}, {"tenant": None})
            if self.live and world.chance(0.5):
                target = {"run_id": world.pick(*self.live)}
            elif self._blueprint.entity and world.chance(0.3):
                target = {"workflow": self._blueprint.entity, "singleton_key": "t0", "tenant": "t0"}
            message = {"signal": "go", "update": "set"}.get(op)
            self.ask(op, **target, **({"name": message, "payload": 1} if message else {}))

    def _pause(self):
        if self._world.chance(0.4):
            name = self._world.pick(*self._blueprint.names)
            self._paused.append(name)
            self.ask("pause", workflow=name)
            self._later(self._world.between(500, 4000), lambda: self.ask("unpause", workflow=name))

    def _set_limit(self):
        pick = self._world.pick
        pools = ("concurrency/pool:slots", "throttle/pool:calls", "throttle/pool:step-tokens")
        name = pick(*pools, "concurrency/w0(tenant)", "concurrency/w1()")
        self.ask("set_limit", name=name, key=pick(None, "t0"), limit=pick(0, 1, 5), duration=2)

    def _garbage(self):
        world = self._world
        topic = world.pick("starts", "events", "controls", "commands", "asks")
        where = self._cluster.kafka.append(topic, 0, None, world.pick(*_GARBAGE))
        self._checks.garbage.append((topic, *where))

    def _read(self, transaction):
        for output in transaction.outputs:
            record = self._cluster.codec.read_output(*output)
            self._world.note("output", record)
            self._checks.saw(record)
            self._react(record)

    def _react(self, record):
        world, kind = self._world, type(record)
        if kind is r.Admission:
            self.live[record.run_id] = record.workflow
            if record.workflow in self._blueprint.external:
                self._execute(record)
            elif world.chance(0.1):
                self.ask("watch", run_id=record.run_id)
        elif kind is r.WatchReply:  # the auditor misses the answer that a lost watcher never gets
            if (found := record.result) and not found["ended"]:
                self.ask("watch", run_id=found["run_id"], cursor=found["cursor"])
        elif kind is r.Outcome:
            self.live.pop(record.run_id, None)
            if record.status == "failed" and record.generation == 1 and world.chance(0.2):
                self._later(
                    world.between(1, 900), lambda: self.ask("restart", run_id=record.run_id)
                )
        elif kind is r.Cancellation:
            if self.live.get(record.run_id) in self._blueprint.external and world.chance(0.7):
                self._later(world.between(1, 900), self._finish, record, "cancelled")
        elif kind is r.LedgerEntry and record.type == "parked":
            op = world.pick("resume", "terminate", "terminate")
            self._later(world.between(1, 900), lambda: self.ask(op, run_id=record.subject))

    def _execute(self, run):
        world, fixed = self._world, self._blueprint.fixed[run.workflow]
        if "heartbeat_timeout" in fixed:
            beat = {"op": "heartbeat", "run_id": run.run_id, "generation": run.generation}
            self._later(world.between(1, 300), self.send, "controls", beat | {"executor": "one"})
        if "finish_timeout" not in fixed or world.chance(0.9):  # else its executor dies
            status = world.pick("succeeded", "succeeded", "succeeded", "failed")
            self._later(world.pick(1, 300, world.between(1, 2500)), self._finish, run, status)

    def _finish(self, run, status):
        report = {"run_id": run.run_id, "generation": run.generation, "status": status}
        self.ask("finish", **report, cost=self._world.pick(None, None, 0, 3))
