"""`topics`: what to ask of whoever runs the cluster."""

import click

from tidegate.app import App
from tidegate.cli.options import app_argument, offline_options
from tidegate.cli.terminal import print_json, print_table, say
from tidegate.topology.settings import Settings
from tidegate.topology.topics import ROLES, acls, topic_specs


@click.command()
@app_argument
@offline_options
def topics(app: App, settings: Settings, as_json: bool) -> None:
    """Print the topics that a node would create, and the least ACLs for each role.

    It does not connect to Kafka.
    """
    specs = topic_specs(app.name, settings)
    sources = sorted({source.topic for source in app.catalog.sources})
    needs = {role: acls(app.name, role, sources) for role in ROLES}
    if as_json:
        return print_json(
            {
                "topics": [
                    {"name": each.name, "partitions": each.partitions, "config": each.config}
                    for each in specs
                ],
                "acls": {role: [acl._asdict() for acl in each] for role, each in needs.items()},
            }
        )
    print_table(
        ["topic", "partitions", "config"],
        [(s.name, s.partitions, ",".join(map("=".join, s.config.items()))) for s in specs],
    )
    say(
        "With three or more replicas, also set min.insync.replicas=2 and allow no unclean election."
    )
    say("")
    print_table(
        ["role", "resource", "name", "pattern", "operations"],
        [
            (role, acl.resource, acl.name, acl.pattern, ",".join(acl.operations))
            for role, each in needs.items()
            for acl in each
        ],
    )
    say("To change --retention of topics that exist, a node also needs ALTER_CONFIGS on them.")
