"""Every command: where it is, and its line in `tidegate --help`, which imports none of them."""

from typing import NamedTuple


class Entry(NamedTuple):
    module: str  # in this package; it holds a click command of this name
    summary: str


SECTIONS: dict[str, dict[str, Entry]] = {
    "Run": {
        "dev": Entry("dev", "Run everything in one terminal, and show the decisions."),
        "broker": Entry("serving", "Run a local Apache Kafka."),
        "node": Entry("serving", "Run the stream processor."),
        "worker": Entry("serving", "Run workflows' bodies."),
        "sources": Entry("sources", "Turn existing topics into starts and events."),
        "console": Entry("console", "Serve the web console."),
        "simulate": Entry("simulate", "Play recorded traffic in virtual time."),
    },
    "Publish and read": {
        "start": Entry("publishing", "Ask for a run."),
        "emit": Entry("publishing", "Publish an event."),
        "backfill": Entry("backfill", "Start a schedule's past slots."),
        "tail": Entry("tail", "Print the records of topics."),
    },
    "Look": {
        "status": Entry("status", "Show the nodes, the workers and each workflow's counts."),
        "runs": Entry("listing", "List runs, or the starts that wait."),
        "why": Entry("inspecting", "Say what a start waits for, or what became of it."),
        "describe": Entry("inspecting", "Show all that is known of a start or run."),
        "result": Entry("inspecting", "Wait for a run, and print its output."),
        "list": Entry("listing", "List the busiest keys, pauses, budget holds or schedules."),
    },
    "Act": {
        "cancel": Entry("bulk", "Stop waiting starts and runs."),
        "terminate": Entry("ops", "End a run now, and undo nothing."),
        "restart": Entry("bulk", "Run failed runs again."),
        "resume": Entry("ops", "Continue a parked run."),
        "pause": Entry("ops", "Admit none of a workflow's starts."),
        "unpause": Entry("ops", "Admit a workflow's starts again."),
        "signal": Entry("ops", "Send a run a message."),
        "update": Entry("ops", "Send a run a message, and print its answer."),
        "release-budget": Entry("ops", "Have held runs check a budget again."),
        "finish": Entry("ops", "Report the end of an external run."),
        "heartbeat": Entry("ops", "Claim an external run, or keep it."),
        "dead-letters": Entry("dead_letters", "List and retry records that could not be used."),
    },
    "Administer": {
        "topics": Entry("topics", "Print the topics' settings, and each role's ACLs."),
        "schemas": Entry("schemas", "Print or register the Avro schemas."),
        "replay": Entry("rebuilding", "Rebuild a state directory from the topics."),
        "repartition": Entry("rebuilding", "Move the app to a new partition count."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
