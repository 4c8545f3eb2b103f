"""Runs the measurements in rounds, so that a noisy minute falls on all, and prints medians."""

import argparse
import statistics
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks import (
    checks,
    crowds,
    floods,
    history,
    large,
    others,
    scale,
    schedules,
    shares,
    takeover,
    workloads,
)
from benchmarks.targets import judge

PEERS = {
    "restate": ("plain", "gated", "steps", "chain", "handover", "latency"),
    "dbos": ("plain", "gated", "steps", "debounce", "handover", "latency"),
    "temporal": ("plain", "steps", "latency"),
    "littlehorse": ("plain", "steps", "latency"),
}
# These take minutes, and are compared with no peer.
ONCE = (
    *("sleepers", "long_run", "simulate", "payloads", "journals", "callers", "gathered"),
    *("alarms", "delays", "cancels", "mismatches", "check", "schedules", "history"),
)


def measurements(peers, results):
    def top_per_s():
        return statistics.median(each["per_s"] for each in results["plain"])

    found = {}
    for workload in workloads.SIZES:
        found[workload] = partial(workloads.measure, workload)
        for peer in (name for name, known in PEERS.items() if workload in known):
            found[f"{peer}.{workload}"] = partial(others.peer, peers, peer, workload)
    return found | {
        "bare": partial(others.bare_pipeline, peers),
        "partitions_96": partial(workloads.measure, "plain", partitions=96),
        "nodes_2": partial(workloads.measure, "plain", nodes=2),
        "nodes_4": partial(workloads.measure, "plain", nodes=4),
        "timers": lambda: scale.timers(top_per_s()),
        "idle": scale.idle,
        "client": scale.client,
        "backlog": scale.backlog,
        "sleepers": scale.sleepers,
        "check": checks.measure,
        "long_run": scale.long_run,
        "simulate": scale.simulate,
        "crowds": crowds.measure,
        "shares": shares.measure,
        "payloads": large.payloads,
        "journals": large.journals,
        "callers": large.callers,
        "gathered": large.gathered,
        "alarms": floods.alarms,
        "delays": floods.delays,
        "cancels": floods.cancels,
        "mismatches": floods.mismatches,
        "schedules": schedules.measure,
        "history": history.measure,
        "takeover": takeover.measure,
    }


def shown(figures):
    return "  ".join(f"{name} {number(value)}" for name, value in figures.items())


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="such as plain restate.plain bare; else all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="install them here")
    args = parser.parse_args()
    results = defaultdict(list)
    known = measurements(args.peers, results)
    if unknown := set(args.names) - known.keys():
        parser.error(f"unknown: {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    wanted = {*args.names, *(["plain"] if "timers" in args.names else [])} or known.keys()
    if any("." not in name and name not in ("crowds", "shares") for name in wanted):
        workloads.warm_up_broker()
    for turn in range(1, args.rounds + 1):
        for name in (each for each in known if each in wanted and (turn == 1 or each not in ONCE)):
            results[name].append(figures := known[name]())
            print(f"round {turn}  {name}: {shown(figures)}", file=sys.stderr, flush=True)
    medians = {
        name: {figure: statistics.median(each[figure] for each in rounds) for figure in rounds[0]}
        for name, rounds in results.items()
    }
    print(f"Medians of {args.rounds}, or one round of {', '.join(ONCE)}")
    for name, figures in medians.items():
        print(f"  {name:18}{shown(figures)}")
    verdicts = list(judge(medians))
    print("\nTargets")
    for title, value, bound, holds in verdicts:
        print(f"  {title:55}{number(value):>8}  {bound:10}{'ok' if holds else 'MISSED'}")
    return 0 if all(holds for *_, holds in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
