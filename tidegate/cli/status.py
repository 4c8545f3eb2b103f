"""`status`: an app at a glance."""

from collections import Counter, defaultdict
from itertools import islice

import click
import msgspec

from tidegate.app import App
from tidegate.cli.listing import print_items
from tidegate.cli.options import app_argument, common_options
from tidegate.cli.requests import Json, connect, items, timeout_option
from tidegate.cli.terminal import counted, print_json, print_table, say
from tidegate.schemas.errors import TidegateError
from tidegate.schemas.stored import FORMAT
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.members import Members, live_members
from tidegate.topology.roster import NodeBeat
from tidegate.topology.settings import Settings

_MOST = {"counts": None, "keys": 5, "pauses": None, "schedules": 50}  # of each kind of list
_RUN_STATES = ("ready", "running", "sleeping", "parked")
_SECTIONS = {"keys": "Longest queues", "pauses": "Pauses", "schedules": "Schedules"}


@click.command()
@app_argument
@timeout_option
@common_options
def status(app: App, settings: Settings, as_json: bool, timeout: float) -> None:
    """Show the nodes and workers, what waits and runs, and the longest queues.

    Exits with 1 if no node is running.
    """
    clients.connect(settings)
    members = live_members(app.name, settings)
    for version in range(1, FORMAT):  # during an upgrade; they answer requests until it ends
        older = live_members(app.name, settings, version)
        members = Members(members.nodes + older.nodes, members.workers + older.workers)
    if not members.nodes:
        raise TidegateError(
            f"no node of {app.name!r} is running on Kafka at {settings.bootstrap} "
            f"({counted(len(members.workers), 'worker')} seen); start one with `tidegate node APP`"
        )
    if not as_json:  # first, since a node that is restoring or far behind answers late
        _print_members(members)
    client = connect(app, settings)
    found = {
        kind: list(islice(items(client, kind, most, timeout=timeout), most))
        for kind, most in _MOST.items()
    }
    if as_json:
        return print_json({"app": app.name, **_plain(members), **found})
    say("")
    _print_workflows(app, found, members)
    for kind, heading in _SECTIONS.items():
        if found[kind]:
            click.secho(f"\n{heading}", underline=True)
            print_items(found[kind])
    if len(found["schedules"]) == _MOST["schedules"]:
        say("`tidegate list APP schedules --limit 0` lists them all.")


def _plain(members: Members) -> Json:
    fields = msgspec.structs.asdict
    return {
        "nodes": [fields(node) for node in members.nodes],
        "declarations_differ": bool(_outdated(members)),
        "workers": [{**fields(each.info), "host": each.host} for each in members.workers],
    }


def _print_members(members: Members) -> None:
    rows, outdated = [], _outdated(members)
    for node in members.nodes:
        restoring = f", restoring {len(node.restoring)}" if node.restoring else ""
        share = counted(len(node.partitions), "partition")
        state = f"{share}{restoring}, lag {sum(node.lag.values()):,}"
        if node.warming:
            state = "warming up"
        if node.standbys:
            cold = len(node.standbys.keys() - node.warm)
            state += f", {counted(len(node.standbys), 'standby')}"
            state += f" ({cold} cold)" if cold else ""
            state += f" with lag {sum(node.standbys.values()):,}"
        if node.id in outdated:
            state += ", other declarations"
        if node.awaits_migration_since_ms is not None:
            state = f"awaiting the migration to format {FORMAT}"
        rows.append((node.id, node.host, state))
    for worker in members.workers:
        room = f"up to {counted(worker.info.capacity, 'run')}"
        if worker.info.refusing:
            room += f", but {worker.info.refusing}"
        rows.append((worker.id, worker.host, room if worker.info.capacity else "draining"))
    print_table(["member", "host", "state"], rows)
    if outdated:
        say("")
        say(
            f"The nodes' declarations differ. Those of {_newest(members).id} govern, until the "
            "last node that has them is gone."
        )


def _newest(members: Members) -> NodeBeat:
    return max(members.nodes, key=lambda node: (node.stamp_ms, node.id))


def _outdated(members: Members) -> list[str]:
    """The nodes whose declarations differ from those that govern."""
    governing = _newest(members).fingerprint
    return [node.id for node in members.nodes if node.stamp_ms and node.fingerprint != governing]


def _print_workflows(app: App, found: dict[str, list[Json]], members: Members) -> None:
    waiting: defaultdict[str, Counter[str]] = defaultdict(Counter)
    runs: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for each in found["counts"]:
        if each["kind"] == "waiting":
            waiting[each["workflow"]][each["control"]] += each["count"]
        elif each["kind"] == "runs":
            runs[each["workflow"]][each["state"]] += each["count"]
    paused = {each["workflow"] for each in found["pauses"] if each["tenant"] is None}
    takers = [worker.info for worker in members.workers if worker.info.capacity]  # not draining
    served = {name for worker in takers for name in worker.workflows}
    rows = []
    for name in {**app.catalog.workflows, **waiting, **runs}:
        declared = app.catalog.workflows.get(name)
        notes = ["paused"] if name in paused else []
        if declared is not None and declared.body is not None and name not in served:
            notes.append("no worker runs it")
        notes += [f"{count:,} at {control}" for control, count in waiting[name].most_common()]
        states = [runs[name][state] for state in _RUN_STATES]
        rows.append([name, waiting[name].total(), *states, ", ".join(notes)])
    print_table(["workflow", "waiting", *_RUN_STATES, "notes"], rows)
