"""Each control alone equals a plain model of it.

A model takes one key's arrival times, in order, and gives each start's status and time.
"""

from itertools import accumulate, combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules.rig import Rig, declare
from tests.rules.scenarios import seeded
from tidegate import Batch, Concurrency, Debounce, Fair, RateLimit, Singleton, Throttle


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


# Costs. A model takes one key's arrivals as times and costs.


def costly_queue(starts, limit, held_for, most_waiting=99):
    fates = []
    for at, cost in starts:
        taken = [(it[1], n) for it, (_, n) in zip(fates, starts) if it[0] == "admitted"]  # noqa: B905
        begin = max([at, *(then for then, _ in taken)])
        while sum(n for then, n in taken if then + held_for > begin) + cost > limit:
            begin += 1
        too_many = begin > at and sum(then > at for then, _ in taken) >= most_waiting
        fates.append(("dropped", at) if too_many else ("admitted", begin))
    return fates


def costly_rate(starts, limit, period):
    fates, passed = [], []
    for at, cost in starts:
        if fits := sum(n for then, n in passed if then > at - period) + cost <= limit:
            passed.append((at, cost))
        fates.append(("admitted" if fits else "dropped", at))
    return fates


def costly_batch(starts, most, timeout):
    fates = []
    while starts:
        count, due = 1, starts[0][0] + timeout
        while (cost := sum(n for _, n in starts[:count])) < most and count < len(starts):
            at, more = starts[count]
            if at >= due or cost + more > most:
                due = min(at, due)
                break
            count += 1
        fates += [("admitted", starts[count - 1][0] if cost >= most else due)] * count
        starts = starts[count:]
    return fates


COSTLY = {
    "concurrency": lambda a, b, c: (
        Concurrency(a, "k", cost="n", max_waiting=c - 1),
        lambda it: costly_queue(it, a, b, c - 1),
    ),
    "throttle": lambda a, b, c: (Throttle(a, c, "k", cost="n"), lambda it: costly_queue(it, a, c)),
    "rate_limit": lambda a, b, c: (
        RateLimit(a, c, "k", cost="n"),
        lambda it: costly_rate(it, a, c),
    ),
    "batch": lambda a, b, c: (
        Batch(99, c, "k", cost="n", max_cost=a),
        lambda it: costly_batch(it, a, c),
    ),
}
costly_traffic = st.lists(
    st.tuples(st.integers(0, 3), st.sampled_from("aab"), st.integers(1, 4)), min_size=5, max_size=30
)


@pytest.mark.parametrize("control", COSTLY)
@seeded(20)
@given(numbers, costly_traffic, st.integers(1, 5))
def test_a_control_with_costs_equals_its_model(control, numbers, starts, partitions):
    option, model = COSTLY[control](numbers[0] + 3, *numbers[1:])
    with Rig(declare(**{control: option}), runs=numbers[1], partitions=partitions) as sim:
        times = list(accumulate(gap for gap, *_ in starts))
        for index, (at, (_, key, cost)) in enumerate(zip(times, starts, strict=True)):
            sim.at(at).go(str(index), k=key, n=cost)
        fates = sim.drain().fates()
        for members in by_key(starts):
            expected = model([(times[n], starts[n][2]) for n in members])
            assert [fates[str(n)] for n in members] == expected


fair_traffic = st.lists(
    st.tuples(st.sampled_from([0, 0, 0, 1, 4]), st.sampled_from("abc"), st.integers(1, 4)),
    min_size=10,
    max_size=50,
)
weights = st.fixed_dictionaries(dict.fromkeys("abc", st.sampled_from([0.5, 1, 2, 4])))


def fair_queue(starts, weight):
    """The order in which starts (time, key, cost) get one permit that each holds for 1 s."""
    served, lines, due, clock, now = [], {key: [] for key in weight}, {}, 0, 0
    unsent = list(range(len(starts)))
    while unsent or due:
        while unsent and starts[unsent[0]][0] < now:
            _, key, cost = starts[unsent[0]]
            lines[key].append(unsent.pop(0))
            due.setdefault(key, clock + cost / weight[key])
        if due:
            key = min(due, key=lambda it: (due[it], lines[it][0]))
            served.append(lines[key].pop(0))
            clock = due.pop(key)
            if lines[key]:
                due[key] = clock + starts[lines[key][0]][2] / weight[key]
        else:
            now = starts[unsent[0]][0]
            served.append(unsent.pop(0))
        now += 1
    return served


def play_fairly(limit, starts, weight, partitions):
    """Gives each start's time, key and cost, and when it was admitted."""
    fair = Fair("k", lambda it: weight[it["k"]])
    app = declare(throttle=Throttle(limit, 1, "one", cost="n", fair=fair))
    with Rig(app, partitions=partitions) as sim:
        times = accumulate(gap for gap, *_ in starts)
        starts = [(at, *rest) for at, (_, *rest) in zip(times, starts, strict=True)]
        for index, (at, key, cost) in enumerate(starts):
            sim.at(at).go(str(index), k=key, n=cost, one=1)
        return starts, {int(name): at for name, at in sim.drain().ran()}


@seeded(25)
@given(fair_traffic, weights, st.integers(1, 5))
def test_fair_shares_equal_their_model(starts, weight, partitions):
    one_at_a_time = [(gap, key, 4 + cost) for gap, key, cost in starts]
    starts, admitted = play_fairly(8, one_at_a_time, weight, partitions)
    assert list(admitted) == fair_queue(starts, weight)


@seeded(25)
@given(st.integers(4, 9), fair_traffic, weights, st.integers(1, 5))
def test_backlogged_shares_differ_by_at_most_one_largest_cost_each(limit, starts, weight, count):
    starts, admitted = play_fairly(limit, starts, weight, count)
    for one, other in combinations(weight, 2):
        lead, leads = 0, [0]  # of `one`, since both have been backlogged
        for position, n in enumerate(order := list(admitted)):
            waiting = {starts[it][1] for it in order[position:] if starts[it][0] < admitted[n]}
            _, key, cost = starts[n]
            lead += {one: cost, other: -cost}.get(key, 0) / weight[key]
            leads = [*leads, lead] if {one, other} <= waiting else [lead]
            assert max(leads) - min(leads) <= 4 / weight[one] + 4 / weight[other]
