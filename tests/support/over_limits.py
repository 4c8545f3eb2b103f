"""Goes over each limit, in a process whose memory is capped, and prints the refusals as JSON."""

import json
import resource
import sys
from typing import Any

from tidegate import App, Batch, Concurrency, RunFailed, Simulation
from tidegate.schemas.limits import KIB, MIB, RECORD_BYTES

HEADROOM = 400 * MIB

app = App("limits")
app.external("outside", Any)
app.external("keyed", Any, concurrency=Concurrency(1, key=lambda payload: payload))
app.external("batched", Any, batch=Batch(max_size=10_000, timeout=1))
app.event("news", Any)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def endless():
    value = []
    value.append(value)
    return value


VALUES = {
    "large": lambda: "x" * (512 * KIB),
    "huge": lambda: "x" * (50 * MIB),
    "deep": lambda: nested(65),
    "very deep": lambda: nested(100_000),
    "endless": endless,
}


@app.workflow
async def step_result(ctx, kind: str) -> None:
    await ctx.step("step", VALUES[kind])


@app.workflow
async def output(ctx, kind: str) -> Any:
    return VALUES[kind]()


@app.workflow
async def journal(ctx, size: int) -> None:
    async def step():
        return "x" * size

    for number in range(10**9):
        await ctx.step(f"step-{number}", step)


@app.workflow
async def wordy(ctx) -> None:
    raise ValueError("x" * MIB)


def sent(topic, head, value):
    def refusal(sim):
        sim.send(topic, head + value() + b"}")
        [letter] = sim.records("dead-letters")
        return letter.reason

    return refusal


def run(workflow, payload=None):
    def refusal(sim):
        try:
            return f"no refusal: {sim.start(workflow, payload).result()}"
        except RunFailed as failure:
            return failure.error_message

    return refusal


def text(size):
    return lambda: b'"%s"' % (b"x" * size)


def brackets(depth):
    return lambda: b"[" * depth + b"]" * depth


def batch_sizes(count, size):
    def sizes(sim):
        sim.start_many("batched", ["x" * size] * count)
        sim.advance(1)
        return str([len(each.payload["items"]) for each in sim.admissions()])

    return sizes


def oversized_batch(sim):
    try:
        App("other").external("batched", Any, batch=Batch(max_size=10_001, timeout=1))
    except ValueError as error:
        return str(error)


FIELDS = {
    "payload": ("starts", b'{"workflow": "outside", "payload": '),
    "event": ("events", b'{"name": "news", "payload": '),
    "signal": ("controls", b'{"op": "signal", "run_id": "r", "name": "s", "payload": '),
    "report": ("controls", b'{"op": "finish", "run_id": "r", "status": "succeeded", "output": '),
}
WIRE = {
    "large": (text(512 * KIB), "512 KiB"),
    "huge": (text(RECORD_BYTES), "2 MiB"),
    "deep": (brackets(65), "64"),
    "very deep": (brackets(200_000), "deep"),
}
WORDS = {"large": "512 KiB", "huge": "512 KiB", "deep": "64", "very deep": "", "endless": ""}
# What to do, and what the answer has to say.
CASES = {
    **{
        f"{kind} {field}": (sent(*FIELDS[field], value), words)
        for field in FIELDS
        for kind, (value, words) in WIRE.items()
    },
    **{
        f"{kind} {workflow}": (run(workflow, kind), words or "cannot be")
        for workflow in ("step_result", "output")
        for kind, words in WORDS.items()
    },
    "key": (sent("starts", b'{"workflow": "keyed", "payload": ', text(KIB + 1)), "1 KiB"),
    "id": (sent("starts", b'{"workflow": "outside", "id": ', text(MIB)), "1 KiB"),
    "declared batch": (oversized_batch, "10,000"),
    "batch items": (batch_sizes(10_001, 0), "[10000, 1]"),
    "batch bytes": (batch_sizes(20, 300 * KIB), "[13, 7]"),
    "journal steps": (run("journal", 0), "10,000"),
    "journal bytes": (run("journal", 500 * KIB), "32 MiB"),
    "error message": (lambda sim: f"{len(run('wordy')(sim))} characters", "1024 characters"),
}


def cap_memory():
    with open("/proc/self/statm") as pages:
        cap = int(pages.read().split()[0]) * resource.getpagesize() + HEADROOM
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))


def main():
    if sys.platform == "linux":  # others do not enforce it
        cap_memory()
    answers = {}
    for name, (attempt, _) in CASES.items():
        with Simulation(app, partitions=1) as sim:
            answers[name] = attempt(sim)
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
