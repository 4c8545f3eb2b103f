"""One history's time and chance. Nothing in the simulation has another clock or random source."""

import heapq
import random
from collections import Counter
from datetime import UTC, datetime
from itertools import count

BEGINNING_MS = int(datetime(2030, 1, 1, 12, 0, 35, tzinfo=UTC).timestamp()) * 1000


class Broken(Exception):
    """A promise was not kept."""


class World:
    def __init__(self, seed, trace=None):
        self.random = random.Random(seed)
        self.now_ms = BEGINNING_MS
        self.faults = Counter()  # those that struck, by kind
        self.broken = []  # found inside a body or a callback, which would swallow an exception
        self.trace = trace
        self._agenda = []
        self._order = count()

    def between(self, low, high):
        return low + int(self.random.random() * (high - low + 1))

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return choices[int(self.random.random() * len(choices))]

    def after(self, delay_ms, action, *args):
        heapq.heappush(self._agenda, (self.now_ms + delay_ms, next(self._order), action, args))

    def run_for(self, duration_ms):
        """A process that hangs in a call runs this from there, so that all the others go on."""
        agenda, until_ms = self._agenda, self.now_ms + duration_ms
        while agenda and agenda[0][0] <= until_ms:
            at_ms, _, action, args = heapq.heappop(agenda)
            self.now_ms = max(self.now_ms, at_ms)
            action(*args)
            if self.broken:
                raise Broken(self.broken[0])
        self.now_ms = max(self.now_ms, until_ms)

    def struck(self, kind, whom=""):
        self.faults[kind] += 1
        self.note(f"FAULT {kind}", whom)

    def note(self, *words):
        if self.trace:
            self.trace(f"{(self.now_ms - BEGINNING_MS) / 1000:9.3f}", *words)


class Alarm:
    """Rings once, at the earliest of the times that it was set to."""

    def __init__(self, world, action):
        self._world, self._action = world, action
        self._at_ms = None

    def set(self, delay_ms):
        at_ms = self._world.now_ms + delay_ms
        if self._at_ms is None or at_ms < self._at_ms:
            self._at_ms = at_ms
            self._world.after(delay_ms, self._ring, at_ms)

    def _ring(self, at_ms):
        if at_ms == self._at_ms:
            self._at_ms = None
            self._action()
