"""A marker takes drawn paths through an app, and is looked for in all that is sent and stored."""

import logging
from random import Random

import msgspec
import pytest
from pydantic import BaseModel, field_validator

from tidegate import App, Batch, CancelOn, Concurrency, FailureReport, Retry, Simulation
from tidegate.schemas.sealing import Sealer, new_key
from tidegate.schemas.stored import dump
from tidegate.topology.simulator import Simulator

SECRET, PUBLIC = "s3cr3t", "publ1c"
KEY = new_key()
TWICE = Retry(max_attempts=2)
BODIES = ("sealed", "plain", "parking", "batched")
TARGETS = (*BODIES, "outside", "outside_batch", "bad_key", "later")
MOVES = ("step", "retry", "declared", "unwritable", "undo", "emit", "child", "child", "raise")


class Job(BaseModel):
    """`plan` is what to do with the text. The first move may be to fetch one."""

    key: str = "k"
    text: str = ""
    plan: list[str] = []


class Picky(Job):
    @field_validator("text")
    @classmethod
    def refuse(cls, text):
        raise ValueError(f"{text} will not do")


async def echo(text: str) -> str:
    return text


async def fail(text: str) -> str:
    raise ValueError(f"{text} {'x' * 2000}")


async def unwritable(text: str) -> dict[str, int]:
    return {text: text}


def quote(*jobs):
    raise ValueError(repr(jobs))


async def follow(ctx, job):
    text = job.text
    for number, move in enumerate(job.plan):
        name, rest = f"{move}{number}", Job(key=job.key, text=text, plan=job.plan[number + 2 :])
        if move == "raise":
            raise RuntimeError(text)
        try:
            if move == "take_signal":
                text = (await ctx.wait_for_signal("go", "1m")).text
            elif move == "take_event":
                text = (await ctx.wait_for_event("told", key=job.key, timeout="1m")).text
            elif move == "take_update":
                text = await ctx.wait_for_update("ask", lambda it: it.text, "1m")
            elif move == "refuse_update":
                await ctx.wait_for_update("ask", quote, "1m")
            elif move.startswith("take_"):
                text = await (await ctx.start_child(name, "vault", move)).result()
            elif move == "step":
                text = await ctx.step(name, echo, text)
            elif move == "retry":
                await ctx.step(name, fail, text, retry=TWICE)
            elif move == "declared":
                await ctx.step(name, fail, text, errors=ValueError)
            elif move == "unwritable":
                await ctx.step(name, unwritable, text, undo=echo)
            elif move == "undo":
                await ctx.step(name, echo, text, undo=fail, retry=TWICE)
            elif move == "emit":
                await ctx.emit(name, "passed", rest)
            else:
                child = await ctx.start_child(name, move, rest)
                text = f"{text} {await child.result()}"[:200]
        except Exception as error:
            text = f"{text} {error}"[:200]
    return text


def make_app(later=Job):
    app = App("paths", encryption_keys=[KEY])
    told, passed = app.event("told", Job, key="key"), app.event("passed", Job)
    app.event("unfit", Picky)
    app.event("unkeyed", Job, key=quote)
    shared = {"signals": {"go": Job, "picky": Picky}, "updates": {"ask": Job}}
    shared |= {"on_failure": "handler", "cancel_on": CancelOn(passed, match=quote)}

    async def body(ctx, job: Job) -> str:
        return await follow(ctx, job)

    async def batched(ctx, jobs: list[Job]) -> str:
        return await follow(ctx, Job(text=" ".join(it.text for it in jobs), plan=jobs[0].plan))

    async def handler(ctx, report: FailureReport) -> str:
        return await ctx.step("report", echo, report.model_dump_json())

    async def vault(ctx, move: str) -> str:
        return SECRET if move == "take_result" else quote(SECRET)

    app.workflow(name="sealed", encrypt=True, on=told, **shared)(body)
    app.workflow(name="plain", on=passed, **shared)(body)
    app.workflow(name="parking", suspend_on_failure=True, **shared)(body)
    app.workflow(batch=Batch(3, "5s"), on_failure="handler")(batched)
    app.workflow(handler)
    app.workflow(encrypt=True)(vault)
    app.external("outside", Job, on=passed, on_failure="handler")
    app.external("outside_batch", Job, batch=Batch(3, "5s"), on_failure="handler")
    app.external("bad_key", Job, on=passed, concurrency=Concurrency(1, key=quote))
    app.external("later", later, on_failure="handler")
    return app


@pytest.fixture
def traffic(monkeypatch):
    """The bytes of every input, command, ask, notice and output of a simulation, by kind."""
    seen = {kind: [] for kind in ("inputs", "commands", "asks", "notices", "outputs", "rows")}
    feed, apply, emit = Simulator.feed, Simulator._apply, Simulator._emit

    def fed(node, topic, key, value):
        seen["inputs"] += [key or b"", value]
        return feed(node, topic, key, value)

    def applied(node, number, commands):
        seen["commands"].append(dump(commands))
        apply(node, number, commands)

    def emitted(node):
        effects = node.effects
        seen["asks"] += map(dump, effects.asks)
        seen["notices"] += map(dump, effects.notices.values())
        seen["outputs"] += map(msgspec.msgpack.encode, effects.records)
        emit(node)

    monkeypatch.setattr(Simulator, "feed", fed)
    monkeypatch.setattr(Simulator, "_apply", applied)
    monkeypatch.setattr(Simulator, "_emit", emitted)
    logging.disable(logging.WARNING)
    yield seen
    logging.disable(logging.NOTSET)


def drawn_plan(random):
    moves = random.choices(MOVES, k=random.randint(1, 5))
    return [random.choice(TARGETS) if move == "child" else move for move in moves]


def send_secret(sim, random, key):
    """One of the ways in. Gives the replies."""
    job = Job(key=key, text=SECRET, plan=drawn_plan(random))
    sealed = {"$sealed": Sealer([KEY]).seal(job.model_dump_json().encode())[12:-2].decode()}
    way = random.choice(
        ["start", "copy", "event", "unfit", "picky", "result", "error", "signal", "update"]
    )
    if way == "start":
        sim.start("sealed", job)
    elif way == "copy":
        workflow = random.choice(TARGETS)
        sim.start(workflow, Job(plan=job.plan))  # so a batch has one plain item, and one sealed
        sim.send("starts", {"workflow": workflow, "payload": sealed})
    elif way == "event":
        sim.start("plain", Job(key=key, plan=["take_event", *job.plan]))
        sim.emit("told", job)
    elif way == "unfit":
        sim.send("events", {"name": random.choice(["unfit", "unkeyed"]), "payload": sealed})
    elif way in ("result", "error"):
        sim.start(random.choice(BODIES), Job(plan=[f"take_{way}", *job.plan]))
    else:
        op, name = {"picky": ("signal", "picky"), "signal": ("signal", "go")}.get(way, (way, "ask"))
        first = "refuse_update" if op == "update" and random.random() < 0.5 else f"take_{op}"
        workflow = random.choice(["sealed", "plain"])
        handle = sim.start(workflow, Job(plan=[first, *job.plan]))
        payload = job.model_dump() if workflow == "sealed" else sealed
        if workflow == "sealed":
            return [getattr(sim, op)(handle, name, payload)]
        target = {"workflow": workflow, "start_id": handle.start_id}
        sim.send("controls", {"op": op, "name": name, "payload": payload, **target})
    return []


def operate(sim, random):
    """Finish, restart or resume what can be, and give what the key's holder is shown."""
    shown = []
    for run in sim.list("runs", limit=1000).result["items"]:
        found = sim.describe(run["run_id"]).result
        shown.append(found)
        if run["state"] == "running" and run["workflow"] in TARGETS[len(BODIES) :]:
            quoted, status = repr(found["payload"]), random.choice(["succeeded", "failed"])
            how = {"generation": run["generation"], "output": quoted, "error": quoted}
            assert sim.finish(run["run_id"], status, **how).status == "confirmed"
        elif run["state"] in ("failed", "parked") and random.random() < 0.5:
            (sim.restart if run["state"] == "failed" else sim.resume)(run["run_id"])
    return shown


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_is_in_nothing_that_is_sent_or_stored(seed, traffic):
    random, shown = Random(seed), []
    with Simulation(make_app(), partitions=2) as sim:
        sim.pause("later")
        sim.start("plain", Job(text=PUBLIC, plan=["retry", "raise"]))
        sim.start("sealed", Job(text=SECRET, plan=["later", "raise"]))
        for turn in range(6):
            shown += send_secret(sim, random, f"k{turn}")
            if random.random() < 0.3:
                sim.kill_worker()
                sim.start_worker()
            sim.advance(random.choice(["500ms", "10s", "2m"]))
            if turn == 4:
                sim.deploy(make_app(later=Picky))
                sim.unpause("later")
                sim.deploy(make_app())
            if turn % 2:
                shown += operate(sim, random)
            sim.restart_node()
            for backing in sim._engine.node.backings:
                traffic["rows"] += map(b"".join, backing.rows.items())
        shown += sim.outcomes()

    places = {kind: b"".join(each) for kind, each in traffic.items()}
    assert [kind for kind, data in places.items() if SECRET.encode() in data] == []
    assert [kind for kind, data in places.items() if PUBLIC.encode() not in data] == []
    assert SECRET in repr(shown) and "$sealed" not in repr(shown)
