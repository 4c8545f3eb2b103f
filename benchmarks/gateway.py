"""Plays recorded LLM requests through examples/llm_gateway.py, in virtual time.

Run it with `python -m benchmarks.gateway FILE`. Each line of the file is JSON with a request's time
in `ms`, its `input` and `output` tokens, and a `conversation` number. The quota is 80% of the mean
demand. One conversation in 20 belongs to a light tenant, and the rest to one that floods.
"""

import argparse
import json
import runpy
import statistics
from bisect import bisect_left
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from tidegate import Simulation
from tidegate.worker.attempts import current_attempt

EXAMPLE = Path(__file__).parents[1] / "examples" / "llm_gateway.py"
MINUTE_MS = 60_000


def play(requests, *, exact=False, settles=True, fair=True):
    example = runpy.run_path(str(EXAMPLE))["answer"].body.__globals__
    demand = sum(it["input"] + it["output"] for it in requests) * MINUTE_MS / requests[-1]["ms"]
    quota, most_output = int(0.8 * demand), max(it["output"] for it in requests)
    tokens = example["TOKENS"]
    example["TOKENS"] = replace(tokens, limit=quota, fair=tokens.fair if fair else None)
    calls = []  # the time of each that was served, and its request

    def request():
        return requests[int(current_attempt.get().home.task.start_id)]

    class Recorded(example["Provider"]):
        def output_of(self, question):
            return request()["output"]

        async def complete(self, question):
            called_ms = round(sim.now * 1000)
            used = await super().complete(question)
            calls.append((called_ms, request()))
            return used if settles else example["estimate"](question)

    provider = example["provider"] = Recorded(quota)
    with Simulation(example["app"], partitions=4) as sim:
        for number, it in enumerate(requests):
            sim.advance_to(it["ms"] / 1000)
            question = {"org": _tenant(it), "tokens": it["input"]}
            question["max_output"] = it["output"] if exact else most_output
            sim.start("answer", question, id=str(number))
        sim.run_until_idle()
    calls.sort(key=lambda each: each[0])
    light = [at - it["ms"] for at, it in calls if _tenant(it) == "light"]
    return {
        "served": len(calls),
        "refused": provider.refused,
        "quota_used": _used_while_any_wait(calls) / quota,
        "minutes": calls[-1][0] / MINUTE_MS,
        "light_p99_s": statistics.quantiles(light, n=100)[-1] / 1000,
    }


def _tenant(request):
    return "flooding" if request["conversation"] % 20 else "light"


def _used_while_any_wait(calls):
    """The mean of the last minute's tokens, over each second at which some request waited."""
    times = [at for at, _ in calls]
    sums = [0, *accumulate(it["input"] + it["output"] for _, it in calls)]
    arrivals = sorted(it["ms"] for _, it in calls)
    return statistics.mean(
        sums[served] - sums[bisect_left(times, at - MINUTE_MS)]
        for at in range(1, times[-1], 1000)
        if bisect_left(arrivals, at) > (served := bisect_left(times, at))
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gateway", description=__doc__)
    parser.add_argument("file", type=Path)
    lines = parser.parse_args().file.read_text("utf-8-sig").splitlines()
    requests = sorted((json.loads(it) for it in lines if it.strip()), key=lambda it: it["ms"])
    for title, how in {
        "exact costs": {"exact": True},
        "exact costs, not fair": {"exact": True, "fair": False},
        "upper bounds, settled": {},
        "upper bounds, not settled": {"settles": False},
    }.items():
        figures = "  ".join(f"{name} {it:.5g}" for name, it in play(requests, **how).items())
        print(f"{title:27}{figures}", flush=True)


if __name__ == "__main__":
    main()
