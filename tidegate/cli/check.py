"""`check`: whether this code can replay the runs that are alive."""

import asyncio
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from tidegate.app import App
from tidegate.checking.findings import ReplayFinding
from tidegate.checking.journal_files import read_journals, save_journals
from tidegate.checking.journals import LiveJournals, RunJournal, Wanted
from tidegate.checking.replaying import Replayer
from tidegate.cli.options import app_argument, for_app, offline_options
from tidegate.cli.signals import on_stop
from tidegate.cli.terminal import counted, now_ms, print_json, say
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.keys import NO_TENANT
from tidegate.topology.offline import open_offline
from tidegate.topology.settings import Settings
from tidegate.worker.lifespan import Lifespan

_MOST_CALLS = 5  # in a heading
_WITHHELD = "(encrypted) Its message may quote a secret; --reveal prints it."
_PROBLEMS = {
    "diverges": "would diverge",
    "unreadable": "would not load",
    "key": "cannot be read without another key",
    "version": "would have no version to run on",
    "workflow": "would have no workflow",
    "fails": "would fail",
    "hangs": "would hang",
}


@dataclass
class _Filter:
    """Chooses runs by `--workflow` and `--tenant`, and notes the names that there are."""

    workflows: tuple[str, ...]
    tenant: str | None
    known_workflows: set[str]
    known_tenants: set[str] = field(default_factory=set)

    def __call__(self, workflow: str, tenant: str | None) -> bool:
        self.known_workflows.add(workflow)
        self.known_tenants.add(tenant := tenant or NO_TENANT)
        return (not self.workflows or workflow in self.workflows) and self.tenant in (None, tenant)

    def verified(self, journals: Iterable[RunJournal]) -> Iterator[RunJournal]:
        """Raises after the last if a name was mistyped, and so before a saved file is replaced."""
        yield from journals
        for name in sorted(set(self.workflows) - self.known_workflows):
            hint = _hint(name, self.known_workflows)
            raise click.ClickException(
                f"--workflow: {name!r} is not declared, and has no run{hint}"
            )
        if self.tenant is not None and self.tenant not in self.known_tenants:
            hint = _hint(self.tenant, self.known_tenants)
            raise click.ClickException(f"--tenant: {self.tenant!r} has no live run{hint}")


def _hint(name: str, known: set[str]) -> str:
    return "".join(f"; try {each!r}" for each in get_close_matches(name, known, 1))


@click.command()
@app_argument
@click.option("--file", metavar="FILE", help="Check the journals in this file, and not Kafka's.")
@click.option("--save", metavar="FILE", help="Also keep the journals in this file.")
@click.option("--workflow", "workflows", multiple=True, help="Only its runs. Repeatable.")
@click.option("--tenant", help="Only this tenant's runs.")
@click.option("--skip-parked", is_flag=True, help="Pass over the runs that are parked already.")
@click.option("--no-lifespan", is_flag=True, help="Do not enter the app's lifespan.")
@click.option("--reveal", is_flag=True, help="Print the messages about encrypted runs.")
@offline_options
def check(
    app: App,
    settings: Settings,
    as_json: bool,
    file: str | None,
    save: str | None,
    workflows: tuple[str, ...],
    tenant: str | None,
    skip_parked: bool,
    no_lifespan: bool,
    reveal: bool,
) -> None:
    """Replay the journals of live runs against APP's code, and name the runs that it would break.

    It executes no step and writes no record. Give it a node's credentials; no node needs to run.
    Exits with 1 if it finds such a run.
    """
    catalog, stop = app.catalog, threading.Event()
    wanted = _Filter(workflows, tenant, set(catalog.workflows))
    catalog.check()

    def interrupt() -> None:
        stop.set()  # for a body, which may swallow the error
        raise KeyboardInterrupt

    on_stop(interrupt)
    with _progress_bars() as bars, ExitStack() as cleanup:
        journals: Iterable[RunJournal]
        if file is None:
            journals = cleanup.enter_context(_from_kafka(app, settings, wanted, bars))
            total = journals.count()
        else:
            whole, total = read_journals(file), None
            journals = (each for each in whole if wanted(each.task.workflow, each.task.tenant))
        journals = wanted.verified(journals)
        if save is not None:
            save_journals(bars.track(journals, total, description="Saving"), save)
            journals = read_journals(save)
        journals = bars.track(journals, total, description="Replaying")
        journals = (each for each in journals if not (skip_parked and each.state == "parked"))
        checked, findings = asyncio.run(_replay(catalog, journals, not no_lifespan, stop))
    if not reveal:
        findings = [replace(it, message=_WITHHELD) if it.sealed else it for it in findings]
    (_print_json if as_json else _print_groups)(findings)
    broken = f"{len(findings):,}" if findings else "none"
    say(f"Checked {counted(checked, 'run')}: {broken} would break.", err=as_json)
    click.get_current_context().exit(1 if findings else 0)


def _progress_bars() -> Progress:
    return Progress(
        *("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )


@contextmanager
def _from_kafka(
    app: App, settings: Settings, wanted: Wanted, bars: Progress
) -> Iterator[LiveJournals]:
    """From a copy of the state as it is now, which runs that move meanwhile do not change."""
    bar = bars.add_task("Reading Kafka", total=None)

    def show(_topic: str, done: int, total: int) -> None:
        bars.update(bar, completed=done, total=total)

    with tempfile.TemporaryDirectory(prefix="tidegate-check-") as folder:
        settings = replace(for_app(app, settings), state_dir=Path(folder))
        with open_offline(app.name, settings, show) as state:
            state.restore()
            partitions = range(state.layout.partitions)
            yield LiveJournals([state.store.backing(each) for each in partitions], wanted)


async def _replay(
    catalog: Catalog, journals: Iterable[RunJournal], in_lifespan: bool, stop: threading.Event
) -> tuple[int, list[ReplayFinding]]:
    """How many runs it has checked, and what it has found."""
    checked, findings = 0, []
    loop = asyncio.get_running_loop()
    lifespan = Lifespan(catalog if in_lifespan else replace(catalog, lifespan=None), loop)
    try:
        either: list[asyncio.Future[Any]] = [lifespan.entered, lifespan.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if lifespan.entered.done():
            replayer = Replayer(catalog, lifespan.entered.result(), now_ms)
            for journal in journals:
                checked += 1
                if found := replayer.check(journal):
                    findings.append(found)
                if stop.is_set():
                    raise KeyboardInterrupt
                await asyncio.sleep(0)  # for the lifespan's own tasks
    finally:
        lifespan.leave()
        await asyncio.wait([lifespan.task])
    if lifespan.failure is not None:
        raise lifespan.failure
    return checked, findings


def _print_json(findings: list[ReplayFinding]) -> None:
    for each in findings:
        print_json(asdict(each))


def _print_groups(findings: list[ReplayFinding]) -> None:
    """Runs with the same problem at the same calls have one heading, and the first's message."""
    groups = defaultdict(list)
    for each in findings:
        groups[each.workflow, each.problem, each.calls[:_MOST_CALLS]].append(each)
    for (workflow, problem, calls), runs in sorted(groups.items(), key=lambda group: group[0]):
        where = f" at {', '.join(map(repr, calls))}" if calls else ""
        say(f"{workflow}: {counted(len(runs), 'run')} {_PROBLEMS[problem]}{where}")
        say(f"  {runs[0].message}")
        for run in runs:
            tenant = f" of tenant {run.tenant}" if run.tenant else ""
            say(f"  {run.run_id}{tenant}{', parked already' if run.parked else ''}")
        say("")
