"""Drains a chaos run, and judges it. Each check yields what it finds wrong."""

import json
import time
from collections import Counter, defaultdict

from tests.chaos.app import app
from tests.support.auditor import Auditor
from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate.schemas.codecs import Codec
from tidegate.schemas.records import INPUTS, OUTPUTS

QUIET_SECONDS = 6  # for the starts that the app makes itself, such as a failure's handler


def drain(load, fleet):
    def drained():
        fleet.check()
        before = load.outcomes
        return load.drained and not time.sleep(QUIET_SECONDS) and before == load.outcomes

    def left():
        starts, runs = sorted(load.unanswered), sorted(load.live)
        return f"{len(starts)} receipts {starts[:5]} and {len(runs)} outcomes {runs[:5]}"

    load.taper()
    wait_until(lambda: load.errors or (drained() and load.drained), 300, left)


def judge(fleet, marks_path, say):
    history = read_history(fleet.settings.brokers)
    seen = {topic: values(messages) for topic, messages in history.items()}
    marks = [json.loads(line) for line in marks_path.read_text().splitlines()]
    steps = sum(entry["type"] == "step" for entry in seen["ledger"])
    say(f"receipts: {summary(seen['receipts'])}")
    say(f"outcomes: {summary(seen['outcomes'])}")
    say(f"steps: {steps:,} recorded, in {len(marks):,} attempts")
    yield from broken_promises(history)
    yield from repeated_steps(seen["ledger"], seen["outcomes"], marks)
    yield from unplanned_failures(seen["outcomes"], seen["dead-letters"])
    yield from disagreeing_replay(fleet)


def read_history(brokers):
    """By topic, the committed records of every public topic."""
    kafka = PlainKafka(brokers)
    return {topic: kafka.read(f"{app.name}.{topic}") for topic in (*INPUTS, *OUTPUTS)}


def values(messages):
    return [json.loads(message.value()) for message in messages]


def broken_promises(history):
    # Every process reads this machine's clock, so the auditor need allow for no skew.
    auditor, codec = Auditor(app, children=["throttled"]), Codec(app.name, "json")
    for topic in INPUTS:
        for message in history[topic]:
            auditor.sent(topic, message.value(), message.timestamp()[1])
    for topic in OUTPUTS:
        auditor.saw(*(codec.read_output(topic, it.value(), it.headers()) for it in history[topic]))
    yield from auditor.violations()


def repeated_steps(ledger, outcomes, marks):
    """No attempt of a step begins once a result is recorded, and replays see that one result."""
    recorded = defaultdict(list)
    for entry in ledger:
        if entry["type"] == "step":
            detail = entry["detail"]
            name = "undo" if detail["kind"] == "undo" else detail["name"]
            recorded[entry["subject"], name].append(entry["at"])
    attempts, results = defaultdict(list), defaultdict(set)
    for mark in marks:
        attempts[mark["run_id"], mark["step"]].append(mark)
        results[mark["run_id"]].add(mark["result"])
    for step, times in recorded.items():
        if len(times) > 1:
            yield f"step {step} was recorded {len(times)} times"
        if step not in attempts:
            yield f"step {step} was recorded, and never ran"
        if late := [mark["at"] - times[0] for mark in attempts[step] if mark["at"] > times[0]]:
            yield f"step {step} ran again, {late} ms after it was recorded"
    for step, tries in attempts.items():
        if len(inputs := {mark["before"] for mark in tries}) > 1:
            yield f"step {step} was given several results of the step before it: {inputs}"
    for outcome in outcomes:
        ran_here = outcome["status"] == "succeeded" and outcome["workflow"] != "outside"
        if ran_here and outcome["output"] not in results[outcome["run_id"]]:
            yield f"run {outcome['run_id']} has an output that none of its steps gave"


def unplanned_failures(outcomes, dead_letters):
    """A fault may delay a run, but is no reason for it to fail."""
    planned = {("saga", "PermanentError"), ("outside", "FinishTimeout")}
    for outcome in outcomes:
        failed = outcome["status"] == "failed"
        if failed and (outcome["workflow"], outcome["error"]["type"]) not in planned:
            yield f"run {outcome['run_id']} of {outcome['workflow']} failed: {outcome['error']}"
    for letter in dead_letters:
        yield f"dead letter {letter['id']}: {letter['reason']}"


def disagreeing_replay(fleet):
    flags = ("--from", "commands", "--state-dir", fleet.folder / "replayed")
    replay = fleet.run("replay", "replay", *flags)
    if replay.popen.wait(600) != 0:
        yield f"replay --from commands failed: {replay.output[-1000:]}"


def summary(records):
    counts = sorted(Counter(record["status"] for record in records).items())
    return ", ".join(f"{count:,} {status}" for status, count in counts)
