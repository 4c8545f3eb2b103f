"""Each control alone equals a plain model of it.

A model takes one key's arrival times, in order, and gives each start's status and time.
"""

from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules.rig import Rig, declare
from tests.rules.scenarios import seeded
from tidegate import Batch, Concurrency, Debounce, RateLimit, Singleton, Throttle


def debounce(times, period, timeout):
    fates, first = [], times[0]
    for at, following in zip(times, [*times[1:], None], strict=True):
        due = min(at + period, first + timeout)
        if following is not None and following < due:
            fates.append(("superseded", following))
        else:
            fates.append(("admitted", due))
            first = following
    return fates


def batch(times, size, timeout, quiet):
    fates = []
    while times:
        count, due = 1, times[0] + min(timeout, quiet)
        while count < min(size, len(times)) and times[count] < due:
            count, due = count + 1, min(times[0] + timeout, times[count] + quiet)
        fates += [("admitted", times[count - 1] if count == size else due)] * count
        times = times[count:]
    return fates


def rate_limit(times, limit, period):
    fates = []
    for at in times:
        used = sum(status == "admitted" and then > at - period for status, then in fates)
        fates.append(("admitted" if used < limit else "dropped", at))
    return fates


def queue(times, limit, held_for):
    """Concurrency, with runs of equal length, and a throttle."""
    admitted = []
    for at in times:
        admitted.append(max(at, admitted[-limit] + held_for) if len(admitted) >= limit else at)
    return [("admitted", at) for at in admitted]


def skip(times, runs):
    return [(status.replace("dropped", "skipped"), at) for status, at in rate_limit(times, 1, runs)]


def once(times):
    return [("duplicate" if index else "admitted", at) for index, at in enumerate(times)]


# From three small numbers: the option, and the model. Runs last `b`.
CASES = {
    "debounce": lambda a, b, c: (Debounce(b, "k", a + c), lambda it: debounce(it, b, a + c)),
    "batch": lambda a, b, c: (Batch(a, b, "k", c), lambda it: batch(it, a, b, c)),
    "rate_limit": lambda a, b, c: (RateLimit(a, c, "k"), lambda it: rate_limit(it, a, c)),
    "throttle": lambda a, b, c: (Throttle(a, c, "k"), lambda it: queue(it, a, c)),
    "concurrency": lambda a, b, c: (Concurrency(a, "k"), lambda it: queue(it, a, b)),
    "singleton": lambda a, b, c: (Singleton("skip", "k"), lambda it: skip(it, b)),
    "idempotency_key": lambda a, b, c: ("k", once),
}
numbers = st.tuples(st.integers(1, 4), st.integers(1, 8), st.integers(1, 8))
traffic = st.lists(st.tuples(st.integers(0, 3), st.sampled_from("aab")), min_size=5, max_size=30)


def play(sim, starts):
    times = list(accumulate(gap for gap, _ in starts))
    for index, (at, (_, key)) in enumerate(zip(times, starts, strict=True)):
        sim.at(at).go(str(index), k=key, p=index % 3)
    sim.drain()
    return times


def by_key(starts):
    return [[n for n, it in enumerate(starts) if it[1] == key] for key in {it[1] for it in starts}]


@pytest.mark.parametrize("control", CASES)
@seeded(25)
@given(numbers, traffic, st.integers(1, 5))
def test_a_control_equals_its_model(control, numbers, starts, partitions):
    option, model = CASES[control](*numbers)
    with Rig(declare(**{control: option}), runs=numbers[1], partitions=partitions) as sim:
        times, fates = play(sim, starts), sim.fates()
        for members in by_key(starts):
            assert [fates[str(n)] for n in members] == model([times[n] for n in members])


@seeded(25)
@given(st.integers(1, 8), traffic)
def test_a_cancelling_singleton_ends_each_run_when_the_next_start_comes(runs, starts):
    with Rig(declare(singleton=Singleton("cancel", "k")), runs=runs) as sim:
        times, ended = play(sim, starts), {name: rest for name, *rest in sim.ended()}
        for members in by_key(starts):
            for n, after in zip(members, [*members[1:], None], strict=True):
                evicted = after is not None and times[after] < times[n] + runs
                expected = (
                    ["cancelled", times[after]] if evicted else ["succeeded", times[n] + runs]
                )
                assert ended[str(n)] == expected


@seeded(25)
@given(st.integers(1, 8), st.integers(1, 20), traffic)
def test_priority_and_start_timeout_equal_their_model(period, timeout, starts):
    with Rig(declare(throttle=Throttle(1, period), priority="p", start_timeout=timeout)) as sim:
        times, fates, waiting, free = play(sim, starts), {}, [], 0
        for now in range(times[-1] + timeout + 1):
            if waiting and free <= now:
                waiting.sort(key=lambda n: (-(n % 3), n))
                fates[waiting.pop(0)], free = ("admitted", now), now + period
            fates |= {n: ("expired", now) for n in waiting if times[n] + timeout == now}
            waiting = [n for n in waiting if n not in fates]
            for n in (n for n, at in enumerate(times) if at == now):
                if free <= now:
                    fates[n], free = ("admitted", now), now + period
                else:
                    waiting.append(n)
        assert sim.fates() == {str(n): fate for n, fate in fates.items()}
