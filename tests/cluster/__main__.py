"""Runs seeded histories of a whole cluster: python -m tests.cluster --histories N [--seed S]"""

import argparse
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress

from tests.cluster import histories


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.cluster", description=__doc__)
    parser.add_argument("--histories", type=int, default=1, help="how many (1)")
    parser.add_argument("--seed", type=int, default=0, help="of the first; the others follow (0)")
    parser.add_argument("--trace", action="store_true", help="print every event")
    options = parser.parse_args()
    began, passed, failed = time.monotonic(), [], []
    with suppress(KeyboardInterrupt):  # it still tells what it has found
        for seed in range(options.seed, options.seed + options.histories):
            _try(seed, options.trace, passed, failed)
    done = len(passed) + len(failed)
    print(f"{len(passed)} passed and {len(failed)} failed, from seed {options.seed} on")
    print(f"{time.monotonic() - began:.0f} s, of which {time.process_time():.0f} s on the CPU")
    if passed:
        _summarise(passed)
    if failed:
        sys.exit(f"failed: {' '.join(map(str, failed))}")
    if done < options.histories:
        sys.exit(f"interrupted after {done} of {options.histories} histories")


def _try(seed, trace, passed, failed):
    try:
        passed.append(histories.run(seed, print if trace else None))
    except histories.HistoryFailed as failure:
        failed.append(seed)
        if trace:
            traceback.print_exception(failure.__cause__, file=sys.stdout)
        print(failure, flush=True)
    if (done := len(passed) + len(failed)) % 250 == 0:
        print(f"{done} histories, {len(failed)} failed", file=sys.stderr, flush=True)


def _summarise(passed):
    starts, faults = [it.starts for it in passed], [it.injected for it in passed]
    print(f"{sum(starts)} starts, at least {min(starts)} in each history")
    print(f"{sum(faults)} faults injected, at least {min(faults)} in each history")
    for title in ("faults", "results"):
        totals = sum((getattr(it, title) for it in passed), Counter())
        print(f"{title}:", ", ".join(f"{kind} {count}" for kind, count in sorted(totals.items())))
    print("digest of the last:", passed[-1].digest)


if __name__ == "__main__":
    main()
