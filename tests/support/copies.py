"""Checks of the stores that real nodes keep, as owners and as standbys."""

from collections import Counter
from dataclasses import replace

from tests.support.waiting import wait_until
from tidegate.topology.kafka.members import live_members
from tidegate.topology.offline import open_offline
from tidegate.topology.replay import replay, summarise


def wait_for_standbys(app_name, settings, nodes, timeout=60):
    """Until that many nodes work, and each partition has one warm standby that lacks nothing."""

    def current():
        beats = live_members(app_name, settings).nodes
        owners = Counter(number for beat in beats for number in beat.partitions)
        standbys = Counter(
            number for beat in beats for number in beat.warm if beat.standbys.get(number) == 0
        )
        joined = len(beats) == nodes and not any(beat.warming for beat in beats)
        return joined and owners == standbys == Counter(range(settings.partitions))

    wait_until(current, timeout, lambda: f"standbys: {live_members(app_name, settings).nodes}")


def differing_copies(app_name, settings, disks):
    """What is wrong with the disks of nodes that have all stopped.

    They stopped one after another, so each first reads the few rows that came later.
    """
    whole = replay(app_name, replace(settings, state_dir=settings.state_dir / "reference"))
    copies = Counter()
    for disk in disks:
        with open_offline(app_name, replace(settings, state_dir=disk), None) as offline:
            copies.update(n for n in range(settings.partitions) if offline.store.checkpoint(n))
            offline.restore()
            if (found := summarise(offline.store, settings.partitions)) != whole:
                yield f"the store of {disk.name} has {found}, and the changelog {whole}"
    for number in range(settings.partitions):
        if copies[number] < min(2, len(disks)):
            yield f"partition {number} is on {copies[number]} disks"
