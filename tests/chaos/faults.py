"""What goes wrong, and how it heals. Faults overlap, but never on one victim or on two brokers.

Half of the killed brokers start again at once, while their former sessions still live.
"""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.support.waiting import wait_until

KINDS = (
    *("kill node", "freeze node", "wipe node", "add node", "remove node"),
    *("kill worker", "freeze worker", "stop worker", "kill broker", "freeze broker"),
)
# Both sides of the sessions and leases (5 to 8 s) and of the transaction timeout (10 s).
FROZEN_SECONDS = (1, 22)  # some outlast a worker's lease
DOWN_SECONDS = (0, 8)
GAP_SECONDS = (0.5, 6)
_RESPITE_SECONDS = 2


class Fault(NamedTuple):
    kind: str
    gap: float  # seconds after the one before
    lasts: float
    pick: int  # chooses the victim among those that are free


def schedule(seed, count):
    """Every ten faults hold each kind once."""
    dice, kinds = random.Random(seed), []
    while len(kinds) < count:
        deck = dice.sample(KINDS, len(KINDS))
        # Close together, the second broker's fault would only wait for the first to heal.
        brokers = [kind for kind in deck if kind.endswith("broker")]
        others = [kind for kind in deck if kind not in brokers]
        kinds += [brokers[0], *others[:4], brokers[1], *others[4:]]
    return [
        Fault(
            kind,
            dice.uniform(*GAP_SECONDS),
            _lasts(dice, kind),
            dice.randrange(60),
        )
        for kind in kinds[:count]
    ]


def _lasts(dice, kind):
    if kind == "kill broker" and dice.random() < 0.5:
        return 0
    return dice.uniform(*(FROZEN_SECONDS if kind.startswith("freeze") else DOWN_SECONDS))


class Faults:
    """Leaving the `with` block cuts the faults in progress short, and waits for their threads."""

    def __init__(self, cluster, fleet, say):
        self._cluster, self._fleet, self._say = cluster, fleet, say
        self.counts = Counter()
        self._healing = {}  # each victim's latest fault
        self._threads = ThreadPoolExecutor(16)
        self._ending = threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._ending.set()
        self._threads.shutdown()

    def inflict(self, fault):
        """Returns once it has begun."""
        time.sleep(fault.gap)
        verb, role = fault.kind.split()
        if verb == "add":
            victim = self._fleet.add(role)
        else:
            free = wait_until(lambda: self._free(role), 180, f"a {role} to heal")
            victim = free[fault.pick % len(free)]
        if verb == "remove":
            self._fleet.members.remove(victim)
        self.counts[fault.kind] += 1
        name = victim.data_dir.name if role == "broker" else victim.name
        lasts = "" if verb in ("add", "remove") else f" for {fault.lasts:.1f} s"
        self._say(f"fault {self.counts.total()}: {verb} {name}{lasts}")
        self._healing[victim] = self._threads.submit(self._live_through, verb, victim, fault.lasts)

    def check(self):
        """Raises if a process has ended by itself, or a victim did not heal."""
        self._fleet.check()
        for healing in self._healing.values():
            if healing.done():
                healing.result()

    def heal(self):
        for healing in self._healing.values():
            healing.result()

    def _free(self, role):
        self.check()
        everyone = self._cluster.members if role == "broker" else self._fleet.of(role)
        free = [one for one in everyone if one not in self._healing or self._healing[one].done()]
        return [] if role == "broker" and free != everyone else free

    def _live_through(self, verb, victim, lasts):
        if verb == "freeze":
            victim.freeze()
            self._ending.wait(lasts)
            victim.thaw()
        elif verb == "remove":
            victim.stop()
        elif verb != "add":
            (victim.stop if verb == "stop" else victim.kill)()
            if verb == "wipe":
                victim.wipe()
            if not self._ending.wait(lasts):
                victim.start()
        if not self._ending.wait(_RESPITE_SECONDS) and victim in self._cluster.members:
            self._cluster.wait_until_whole()
