"""What each figure must reach. `f` looks up a median by measurement and name."""

from operator import ge, le


def _ratio(top, bottom, name="per_s"):
    return lambda f: f(top, name) / f(bottom, name)


def _within(measurement, top, bottom):
    return lambda f: f(measurement, top) / f(measurement, bottom)


def _figure(measurement, name):
    return lambda f: f(measurement, name)


TARGETS = [
    ("plain / Restate", _ratio("plain", "restate.plain"), ge, 4),
    ("gated / Restate", _ratio("gated", "restate.gated"), ge, 2),
    ("steps / Restate", _ratio("steps", "restate.steps"), ge, 3),
    ("chain / Restate", _ratio("chain", "restate.chain"), ge, 1),
    ("debounce / DBOS", _ratio("debounce", "dbos.debounce"), ge, 30),
    ("handover / DBOS", _ratio("handover", "dbos.handover"), ge, 2.5),
    ("latency p50 / DBOS", _ratio("latency", "dbos.latency", "p50_ms"), le, 1),
    ("every control / plain", _ratio("every_control", "plain"), ge, 1 / 6),
    (
        "plain with 1,000,000 waiting / plain",
        lambda f: f("backlog", "plain_per_s") / f("plain", "per_s"),
        ge,
        0.8,
    ),
    ("node's peak MB with 1,000,000 waiting", _figure("backlog", "node_peak_mb"), le, 500),
    ("plain at 96 partitions / at 12", _ratio("partitions_96", "plain"), ge, 0.5),
    ("timers' p99 lateness at half load, ms", _figure("timers", "p99_ms"), le, 100),
    ("idle node and worker, % of a core", _figure("idle", "percent"), le, 3),
    ("start_many, starts a second", _figure("client", "start_many_per_s"), ge, 30_000),
    ("tidegate --help, s", _figure("client", "help_s"), le, 0.3),
    (
        "a start on another key, with 1,000,000 waiting / none",
        _within("backlog", "other_key_ms_with", "other_key_ms_without"),
        le,
        2,
    ),
    ("tidegate why with 1,000,000 waiting, s", _figure("backlog", "why_s"), le, 1),
    ("restore of 1,000,000 waiting, s", _figure("backlog", "restore_1m_s"), le, 60),
    (
        "restore of 1,000,000 / 100,000",
        _within("backlog", "restore_1m_s", "restore_100k_s"),
        le,
        12,
    ),
    ("simulate 100,000 lines, s", _figure("simulate", "lines_100k_s"), le, 30),
    ("simulate 1,000,000 / 100,000", _within("simulate", "lines_1m_s", "lines_100k_s"), le, 12),
    (
        "worker's MB, 150,000 asleep / 50,000",
        _within("sleepers", "mb_at_150k", "mb_at_50k"),
        le,
        1.2,
    ),
    ("tidegate check of 10,000 sleeping runs, s", _figure("check", "slowest_s"), le, 60),
    ("a run of 10,000 steps / 1,000", _within("long_run", "steps_10k_s", "steps_1k_s"), le, 12),
    ("a run's cost, 500 workflows / one", _within("crowds", "workflows_500_us", "one_us"), le, 1.5),
    ("a run's cost, 5,000 tenants / one", _within("crowds", "tenants_5000_us", "one_us"), le, 1.5),
    ("a grant, 100,000 fair keys / 100", _within("shares", "keys_100000_us", "keys_100_us"), le, 2),
    ("stop after a node's SIGKILL, s", _figure("takeover", "node_kill_s"), le, 10),
    ("stop when it restarts on its disk, s", _figure("takeover", "restart_s"), le, 5),
    ("stop after a clean stop, s", _figure("takeover", "clean_stop_s"), le, 3),
    ("stop after a worker's SIGKILL, s", _figure("takeover", "worker_kill_s"), le, 20),
    ("worker's peak MB, 1,300 payloads of 500 KB", _figure("payloads", "worker_peak_mb"), le, 350),
    ("node's peak MB, 40 journals of 30 MB", _figure("journals", "node_peak_mb"), le, 500),
    ("node's peak MB, 4,000 callers of 332 KB", _figure("callers", "node_peak_mb"), le, 500),
    ("MiB kept of 300 gathered steps of 500 KB", _figure("gathered", "steps_mib"), le, 32),
    ("MiB kept of 300 gathered children of 500 KB", _figure("gathered", "children_mib"), le, 32),
    *(
        (f"a bystander's longest wait among 50,000 {name}, s", _figure(name, "wait_s"), le, 1)
        for name in ("alarms", "delays", "cancels", "mismatches")
    ),
    (
        "a bystander's longest wait among 100,000 schedules, s",
        _figure("schedules", "wait_s"),
        le,
        1,
    ),
    (
        "plain with 1m ended runs / none",
        _within("history", "plain_per_s", "fresh_per_s"),
        ge,
        0.85,
    ),
    *(
        (f"{title}, with {size} ended runs", _figure("history", f"{name}_{size}"), le, bound)
        for title, name, bound in [
            ("stop after a node's SIGKILL, s", "node_kill_s", 10),
            ("a tenant's failed runs, ms", "by_tenant_ms", 200),
            ("a label's failed runs, ms", "by_label_ms", 200),
            ("describe of an old run, ms", "describe_ms", 200),
            ("node's disk, bytes a run", "disk_bytes", 300),
            ("node's peak MB", "node_peak_mb", 300),
        ]
        for size in ("100k", "1m")
    ),
]


def judge(medians):
    """Each target whose figures were measured: its title, value, bound and whether it holds."""
    for title, value_of, holds, bound in TARGETS:
        try:
            value = value_of(lambda measurement, name: medians[measurement][name])
        except KeyError:
            continue
        yield (
            title,
            value,
            f"{'>=' if holds is ge else '<='} {round(bound, 3):,}",
            holds(value, bound),
        )
