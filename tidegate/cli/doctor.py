"""`doctor`: whether a cluster is fit for an app."""

import click
from click.core import ParameterSource

from tidegate.app import App
from tidegate.cli.options import app_argument, common_options
from tidegate.cli.terminal import counted, print_json, say
from tidegate.topology.kafka.checkup import check_up
from tidegate.topology.settings import Settings


@click.command()
@app_argument
@common_options
def doctor(app: App, settings: Settings, as_json: bool) -> None:
    """Check the cluster against what Tidegate assumes, and look for hanging transactions.

    Give it a node's flags and credentials. It creates no topic and writes no record. Exits with 1
    if it finds a problem.
    """
    report = check_up(app.name, settings, {source.topic for source in app.catalog.sources})
    for each in report.findings:
        if as_json:
            print_json({"problem": each.text, "remedy": each.remedy, "topics": each.topics})
        else:
            say(f"Problem: {each.text}")
            say(f"Remedy:  {each.remedy}")
            say("")
    asked = (
        click.get_current_context().get_parameter_source("partitions") != ParameterSource.DEFAULT
    )
    if asked and report.partitions not in (None, settings.partitions):
        say(
            f"Note: --partitions {settings.partitions} has no effect, since the app's topics exist "
            f"with {report.partitions}. To change that, stop the nodes and run "
            f"`tidegate repartition APP --partitions {settings.partitions}`.",
            err=as_json,
        )
    for note in report.unapplied:
        say(f"Note: {note}.", err=as_json)
    if report.checked:
        say(f"Checked {', '.join(report.checked)}.", err=as_json)
    for reason in report.unchecked:
        say(f"Could not check {reason}.", err=as_json)
    found = counted(len(report.findings), "problem") if report.findings else "no problem"
    say(f"Found {found}.", err=as_json)
    click.get_current_context().exit(1 if report.findings else 0)
