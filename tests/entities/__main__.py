"""Entities take their messages on a real broker, while a node and a worker are killed in turn.

A run that fails keeps its folder.
"""

import argparse
import logging
import random
import secrets
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from tests.chaos.__main__ import conclude, say
from tests.chaos.fleet import Fleet
from tests.entities.app import IDLE_SECONDS, PER_LAP, Counter, app, entity
from tests.entities.tally import Tally
from tests.soak import GROWTH, MIB
from tidegate import Client, Start
from tidegate.infra.broker import Broker
from tidegate.topology.settings import Settings

ENTITIES = 100
PARTITIONS = 6
KILLS = 10
AHEAD = 20  # messages of one entity that are sent and not handled
REST_AFTER = 60  # messages, on average
PATIENCE_SECONDS = 180
# A lap's entries, the unread messages, the run, its input and a wait. Twice, because one
# transaction may write new rows before it deletes old ones.
MOST_ROWS = 2 * (2 * PER_LAP + AHEAD + 3)
SLACK = {"bytes of an entity": 2048, "node MiB": 8, "worker MiB": 2}


class Sender:
    """Keeps each entity busy. Odd ones also get rests, which end about when their runs do."""

    def __init__(self, client, tally, each, seed):
        self._client, self._tally, self._each = client, tally, each
        self._dice = random.Random(seed)
        self._sent = [0] * ENTITIES
        self._rests = {}  # by entity, when its rest ends. None while it has messages to handle

    def send(self):
        starts = []
        for key in range(ENTITIES):
            handled = len(self._tally.steps[key])
            while self._sent[key] < min(self._each, handled + AHEAD) and not self._is_resting(key):
                starts.append(Start(entity, Counter(key=key), signal=("add", self._sent[key])))
                self._sent[key] += 1
                if key % 2 and self._dice.random() < 1 / REST_AFTER:
                    self._rests[key] = None
        self._client.start_many(starts)

    def _is_resting(self, key):
        if key in self._rests and len(self._tally.steps[key]) >= self._sent[key]:
            if self._rests[key] is None:
                self._rests[key] = time.monotonic() + IDLE_SECONDS + self._dice.uniform(-0.3, 0.3)
            elif self._rests[key] <= time.monotonic():
                del self._rests[key]
        return key in self._rests


def work_until(done, sender, tally, fleet):
    """Gives the peaks of the memory of the first node and worker, which are never killed."""
    processes = {it: psutil.Process(fleet.of(it)[0].process.popen.pid) for it in ("node", "worker")}
    peaks, handled, moved_at = dict.fromkeys(processes, 0), tally.handled, time.monotonic()
    while not done():
        fleet.check()
        sender.send()
        tally.poll()
        peaks = {it: max(peaks[it], processes[it].memory_info().rss / MIB) for it in peaks}
        if tally.handled > handled:
            handled, moved_at = tally.handled, time.monotonic()
        assert not tally.problems, tally.problems[0]
        stuck = f"stuck after {handled:,} messages, with the rows {dict(tally.rows_left())}"
        assert time.monotonic() - moved_at < PATIENCE_SECONDS, stuck
    return {f"{role} MiB": peak for role, peak in peaks.items()}


def drive(sender, tally, fleet, total):
    """Gives the peaks of each stretch between two kills."""
    stretches = []
    for number in range(KILLS + 2):
        goal = total * (number + 1) // (KILLS + 2)
        peaks = work_until(lambda goal=goal: tally.handled >= goal, sender, tally, fleet)
        peaks |= {"rows of an entity": tally.most_rows, "bytes of an entity": tally.most_bytes}
        tally.most_rows = tally.most_bytes = 0
        stretches.append(peaks)
        say(f"{tally.handled:,} handled: " + ", ".join(f"{n:,.0f} {it}" for it, n in peaks.items()))
        if number < KILLS:
            victim = fleet.of(("node", "worker")[number % 2])[1]
            say(f"kill {victim}")
            victim.kill()
            victim.start()

    def all_ended():
        return sum(map(len, tally.outputs.values())) >= total and not tally.rows_left()

    work_until(all_ended, sender, tally, fleet)
    return stretches


def judge(tally, stretches, each):
    for key in range(ENTITIES):
        for what, numbers in (("steps", tally.steps[key]), ("outputs", tally.outputs[key])):
            if numbers != list(range(each)):
                odd = [n for at, n in enumerate(numbers) if n != at][:5]
                yield f"the {what} of entity {key} have {len(numbers)} numbers; out of place: {odd}"
    if not tally.notes["continued"] or tally.runs <= ENTITIES:
        yield "no entity has continued, or none has ended and begun again"
    if (rows := max(it["rows of an entity"] for it in stretches)) > MOST_ROWS:
        yield f"an entity had {rows} rows, over {MOST_ROWS}"
    third = len(stretches) // 3
    for name, slack in SLACK.items():
        middle, last = (max(it[name] for it in stretches[n * third :][:third]) for n in (1, 2))
        if last > middle * GROWTH + slack:
            yield f"{name} grew from {middle:,.0f} to {last:,.0f}"


def run(folder, each, seed):
    """Returns all that went wrong."""
    with Broker(data_dir=folder / "broker") as broker:
        settings = Settings(broker.address, folder, PARTITIONS, encoding="json")
        with Fleet(settings, {}, "tests.entities.app:app") as fleet:
            fleet.create_topics()
            for role in ("node", "node", "worker", "worker"):
                fleet.add(role)
            fleet.wait_until_at_work()
            with Client(app, broker.address) as client, closing(Tally(broker.address)) as tally:
                stretches = drive(Sender(client, tally, each, seed), tally, fleet, each * ENTITIES)
    laps, again = tally.notes["continued"], tally.notes["sent_again"]
    say(f"{tally.runs:,} runs, {laps:,} continuations, {again:,} starts sent again")
    return list(judge(tally, stretches, each))


def main():
    parser = argparse.ArgumentParser("python -m tests.entities", description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    options = parser.parse_args()
    logging.disable()
    folder, each = Path(tempfile.mkdtemp(prefix="tidegate-entities-")), options.messages // ENTITIES
    say(f"seed {options.seed}, {each:,} messages for each of {ENTITIES} entities, logs in {folder}")
    passed = "each message was handled once and in order, and rows and memory stayed flat"
    conclude(partial(run, folder, each, options.seed), folder, f"Seed {options.seed}", passed)


if __name__ == "__main__":
    main()
