"""Runs reindex.py on a real Kafka, sends it some traffic, and shows what becomes of each start."""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import click
from reindex import Deleted, Edit, app, deleted, reindex

from tidegate import Client, TidegateError
from tidegate.cli.decisions import Seen
from tidegate.cli.dev import environment_for, watch
from tidegate.cli.stack import Stack
from tidegate.cli.wording import story
from tidegate.infra.ports import LOOPBACK, free_port
from tidegate.topology.settings import Settings

EXAMPLE = Path(__file__).with_name("reindex.py")
PATIENCE_S = 60


class Scenes:
    """Each sends some traffic, and returns once all its starts and runs have ended."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.seen: list[Seen] = []
        self.sent, self.over = 0, False

    def play(self) -> None:
        for scene in (self.collapse, self.batch_and_queue, self.cancel):
            click.secho(f"\n{scene.__doc__}", bold=True)
            scene()
            self.wait(self.settled)

    def collapse(self) -> None:
        """1. Someone saves one document five times. Debounce keeps only the last."""
        for rev in range(1, 6):
            self.edit("acme", "plan", rev)
            time.sleep(0.1)

    def batch_and_queue(self) -> None:
        """2. Acme imports six documents. They go in batches, one at a time; Zeta is not held up."""
        for doc in ("a", "b", "c", "d", "e", "f"):
            self.edit("acme", doc, 1)
        self.edit("zeta", "memo", 1)
        self.wait(self.queued)
        found = self.wait(lambda: self.once_batched("acme/f@1"))
        click.secho("$ tidegate why examples/reindex.py reindex acme/f@1", fg="magenta")
        click.secho("\n".join(story(found, int(time.time() * 1000))), fg="magenta")

    def cancel(self) -> None:
        """3. A document is edited, then deleted. The event cancels the start that waits."""
        self.edit("acme", "draft", 1)
        time.sleep(0.3)
        self.client.emit(deleted, Deleted(tenant="acme", doc="draft"))

    def edit(self, tenant: str, doc: str, rev: int) -> None:
        self.client.start(
            reindex, Edit(tenant=tenant, doc=doc, rev=rev), id=f"{tenant}/{doc}@{rev}"
        )
        self.sent += 1

    def values(self, topic: str) -> list[dict]:
        return [each.value for each in list(self.seen) if each.topic == topic]

    def queued(self) -> int:
        return sum(each["detail"].get("control") == "concurrency" for each in self.values("ledger"))

    def once_batched(self, start_id: str) -> dict | None:
        found = self.client.describe(reindex, start_id).result
        early = found["state"] == "waiting" and found["waiting_for"]["control"] != "concurrency"
        return None if early else found

    def settled(self) -> bool:
        receipts = self.values("receipts")
        runs = {each["run_id"] for each in receipts if each["run_id"]}
        return len(receipts) == self.sent and len(self.values("outcomes")) == len(runs)

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            if self.over or time.monotonic() > deadline:
                raise TidegateError("the demo's traffic did not settle")
            time.sleep(0.02)
        return result

    def sum_up(self) -> None:
        fates = Counter(each["status"] for each in self.values("receipts"))
        ends = Counter(each["status"] for each in self.values("outcomes"))
        click.secho(f"\n{self.sent} starts, and one receipt for each:", bold=True)
        click.echo(f"  {fates['superseded']:>2} collapsed into a later save")
        click.echo(f"  {fates['cancelled']:>2} cancelled by an event")
        click.echo(
            f"  {fates['admitted']:>2} batched into {ends.total()} runs, "
            f"of which {self.queued()} queued for a slot and {ends['succeeded']} succeeded"
        )
        click.echo("\nTo try it yourself: tidegate dev examples/reindex.py")


def show_trouble(part: str, line: str) -> None:
    if "error" in line.lower():
        click.echo(f"{part}: {line}", err=True)


def main(folder: str) -> None:
    port = free_port()
    settings = Settings(f"{LOOPBACK}:{port}", Path(folder), partitions=2)
    click.echo("Starting Apache Kafka, a node and a worker ...")
    with Stack(app, str(EXAMPLE), settings, port) as stack:
        stack.start(environment_for(settings))
        stack.wait_until_ready(show_trouble)
        with (
            Client(app, settings.brokers, {}) as client,
            ThreadPoolExecutor() as pool,
            closing(watch(app, settings, 0)) as rounds,
        ):
            scenes = Scenes(client)
            playing = pool.submit(scenes.play)
            try:
                while not playing.done():
                    scenes.seen += next(rounds)
                    stack.watch(show_trouble)
            finally:
                scenes.over = True
            playing.result()
        scenes.sum_up()


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory(prefix="tidegate-demo-") as scratch:
            main(scratch)
    except TidegateError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
