"""Draws an app: a few workflows, each with any combination of the controls."""

from pydantic import BaseModel

from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Context,
    Debounce,
    FailureReport,
    Fair,
    RateLimit,
    Schedule,
    Singleton,
    Throttle,
)

KEEP_RUNS_MS = 3_600_000
SCHEDULE = "*/4 0 12 1 1 *"  # the slots of a history's first seconds, and then none for a year


class Item(BaseModel):
    tenant: str
    doc: str
    rank: int = 0
    plot: str = "quick"  # what its body does
    ms: int = 0
    bulk: str = ""  # only makes it large


def _same_tenant(event, item):
    return event.tenant == item.tenant and event.rank == 0


def _cost(item):
    return 1 + item.rank % 2


def _weight(item):
    return 1 + 2 * (item.tenant == "t0")


def _slot_item(slot):
    return Item(tenant="t0", doc=f"d{slot.second % 3}", plot="sleep", ms=slot.second % 5 * 1000)


class Blueprint:
    """A redeploy changes the controls. What bodies and executors rely on stays."""

    def __init__(self, world, bodies):
        self._world, self._bodies = world, bodies
        self.names = [f"w{number}" for number in range(world.between(2, 4))]
        self.fixed = {name: self._draw_fixed() for name in self.names}
        self.external = {name for name in self.names if world.chance(0.3)}
        for name in self.names:
            if name in self.external and world.chance(0.3):
                self.fixed[name]["heartbeat_timeout"] = 2
        first = self.names[0]
        can_be_entity = first not in self.external and "batch" not in self.fixed[first]
        self.entity = first if can_be_entity and world.chance(0.6) else None
        self.fixed["child"] = {}
        bodies.batched = {name for name, fixed in self.fixed.items() if "batch" in fixed}
        self.removed = set()
        self._pools = self._draw_pools()
        self._controls = {name: self._draw_controls(name) for name in self.fixed}

    def change(self):
        world = self._world
        self._pools = self._draw_pools()
        for name in self.fixed:
            if world.chance(0.5):
                self._controls[name] = self._draw_controls(name)
        self.removed = {world.pick(*self.names)} if world.chance(0.2) else set()

    def build(self):
        app = App("sim", keep_runs=KEEP_RUNS_MS / 1000, abandon_after=4, stall_after=9)
        for name in ("gone", "ping", "made"):
            app.event(name, Item, key="doc", keep="10m")
        bodies = self._bodies

        @app.workflow(rate_limit=RateLimit(4, 2))
        async def handler(ctx: Context, report: FailureReport) -> None:
            await bodies.step(ctx, "tell")

        async def one(ctx: Context, item: Item) -> int:
            return await bodies.run(ctx, item)

        async def many(ctx: Context, items: list[Item]) -> int:
            return await bodies.run(ctx, items[0])

        for name, fixed in self.fixed.items():
            options = {**fixed, **self._controls[name]}
            for kind, pool in self._pools.items():
                if options.pop(f"pooled_{kind}"):
                    options[kind] = [*options[kind], pool]
            if name in self.removed:
                continue
            if name in self.external:
                options.pop("suspend_on_failure", None)
                options.pop("release_on_wait", None)
                app.external(name, Item, **options)
            else:
                messages = {"signals": {"go": int}, "updates": {"set": int}}
                app.workflow(name, **options, **messages)(many if "batch" in options else one)
        return app

    def _some(self, **options):
        """Each option is a chance and a value."""
        return {name: it for name, (odds, it) in options.items() if self._world.chance(odds)}

    def _draw_fixed(self):
        pick = self._world.pick
        overlap, backfill = pick("skip", "buffer", "cancel_other"), pick("skip", "latest", "all")
        cost = pick({}, {"cost": _cost, "max_cost": 4})
        return self._some(
            batch=(0.25, Batch(pick(2, 3, 6), pick(0.5, 2), "tenant", pick(None, 0.4), **cost)),
            finish_timeout=(0.4, pick(1, 3, 6)),
            cancel_grace=(1, pick(0, 1, 3)),
            on_failure=(0.3, "handler"),
            on=(0.15, "made"),
            schedule=(
                0.1,
                Schedule(SCHEDULE, "UTC", _slot_item, overlap=overlap, backfill=backfill),
            ),
            suspend_on_failure=(0.2, True),
            release_on_wait=(0.25, True),
        )

    def _draw_quota(self):
        fair = self._world.pick("tenant", Fair("tenant", _weight))
        return self._some(cost=(0.3, _cost), fair=(0.3, fair), max_waiting=(0.15, 3))

    def _draw_pools(self):
        between = self._world.between
        return {
            "concurrency": Concurrency(between(2, 5), pool="slots", **self._draw_quota()),
            "throttle": Throttle(
                between(2, 4), 1, key="tenant", pool="calls", **self._draw_quota()
            ),
        }

    def _draw_controls(self, name):
        world, pick, between = self._world, self._world.pick, self._world.between
        keys = ("tenant", None)
        if "batch" not in self.fixed[name]:  # later controls may only read a batch's key
            keys += ("doc", ("tenant", "doc"))
        slots = dict.fromkeys(pick(*keys) for _ in range(pick(0, 1, 1, 2)))
        throttle = Throttle(between(2, 4), pick(0.5, 1.5), pick(*keys), **self._draw_quota())
        by_key = CancelOn("gone", key="doc", within=pick(None, 3))
        controls = self._some(
            debounce=(0.3, Debounce(pick(0.3, 1, 2), pick("doc", "tenant"), pick(None, 3))),
            idempotency_key=(0.2, pick(("tenant", "doc", "rank"), ("doc", "plot"))),
            rate_limit=(
                0.2,
                RateLimit(between(2, 6), pick(1, 4), pick(*keys), cost=pick(None, _cost)),
            ),
            singleton=(0.25, Singleton(pick("skip", "cancel"), pick(*keys))),
            priority=(0.2 * ("doc" in keys), "rank"),
            start_timeout=(0.3, pick(4.5 if "batch" in self.fixed[name] else 2.1, 6)),
            cancel_on=(0.3, pick(by_key, CancelOn("gone", match=_same_tenant))),
        )
        if name == self.entity and world.chance(0.9):
            controls["singleton"] = Singleton("skip", pick("tenant", "tenant", "doc", None))
            controls.pop("debounce", None)
        return controls | {
            "concurrency": [
                Concurrency(between(1, 3) + (not key), key, **self._draw_quota()) for key in slots
            ],
            "throttle": [throttle] * world.chance(0.3),
            "pooled_concurrency": name != "child" and world.chance(0.25),
            "pooled_throttle": world.chance(0.15),
        }
