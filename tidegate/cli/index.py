"""Every command: where it is, and its line in `tidegate --help`, which imports none of them."""

from typing import NamedTuple


class Listed(NamedTuple):
    module: str  # in this package; it holds a click command of this name
    summary: str


SECTIONS: dict[str, dict[str, Listed]] = {
    "Run": {
        "dev": Listed("dev", "Run everything in one terminal, and show the decisions."),
        "broker": Listed("serving", "Run a local Apache Kafka."),
        "node": Listed("serving", "Run the stream processor."),
        "worker": Listed("serving", "Run workflows' bodies."),
        "sources": Listed("sources", "Turn existing topics into starts and events."),
        "console": Listed("console", "Serve the web console."),
        "simulate": Listed("simulate", "Play recorded traffic in virtual time."),
    },
    "Publish and read": {
        "start": Listed("publishing", "Ask for a run."),
        "emit": Listed("publishing", "Publish an event."),
        "backfill": Listed("backfill", "Start a schedule's past slots."),
        "tail": Listed("tail", "Print the records of topics."),
    },
    "Look": {
        "status": Listed("status", "Show the nodes, the workers and each workflow's counts."),
        "runs": Listed("listing", "List runs, or the starts that wait."),
        "why": Listed("inspecting", "Say what a start waits for, or what became of it."),
        "describe": Listed("inspecting", "Show all that is known of a start or run."),
        "watch": Listed("inspecting", "Follow a run's state and progress."),
        "result": Listed("inspecting", "Wait for a run, and print its output."),
        "list": Listed(
            "listing", "List the busiest keys, overrides, pauses, budget holds or schedules."
        ),
    },
    "Act": {
        "cancel": Listed("bulk", "Stop waiting starts and runs."),
        "terminate": Listed("ops", "End a run now, and undo nothing."),
        "restart": Listed("bulk", "Run failed runs again."),
        "resume": Listed("ops", "Continue a parked run."),
        "pause": Listed("ops", "Admit none of a workflow's starts."),
        "unpause": Listed("ops", "Admit a workflow's starts again."),
        "limit": Listed("limits", "List limits, and change them without a deploy."),
        "schedule": Listed("schedules", "Make or replace a schedule without a deploy."),
        "unschedule": Listed("schedules", "Remove such a schedule."),
        "signal": Listed("ops", "Send a run a message."),
        "update": Listed("ops", "Send a run a message, and print its answer."),
        "release-budget": Listed("ops", "Have held runs check a budget again."),
        "finish": Listed("ops", "Report the end of an external run."),
        "heartbeat": Listed("ops", "Claim an external run, or keep it."),
        "erase": Listed("ops", "End a tenant's work, and delete all that is kept of it."),
        "dead-letters": Listed("dead_letters", "List and retry records that could not be used."),
    },
    "Administer": {
        "check": Listed("check", "Replay the live runs against new code, before it is deployed."),
        "doctor": Listed("doctor", "Check the cluster and the app's topics, and name remedies."),
        "topics": Listed("topics", "Print the topics' settings, and each role's ACLs."),
        "schemas": Listed("schemas", "Print or register the Avro schemas."),
        "replay": Listed("rebuilding", "Rebuild a state directory from the topics."),
        "repartition": Listed("rebuilding", "Move the app to a new partition count."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
