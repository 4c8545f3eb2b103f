"""An app that keeps a tenant's marker in every kind of row, and the traffic that puts it there."""

import os

from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    PermanentError,
    RateLimit,
    Singleton,
    Throttle,
)


def make_app(name):
    app = App(name)
    app.event("told", dict, key="k", keep="30d")
    app.event("brief", dict, key="k", keep="1ms")
    app.external("child", dict)
    app.external("debounced", dict, debounce=Debounce("1d", "k"), idempotency_key="k")
    app.external("batched", dict, batch=Batch(9, "1d", "k"), cancel_on=CancelOn("told", key="id"))
    app.external("queued", dict, concurrency=Concurrency(1, "k"), idempotency_key=("k", "id"))
    app.external("single", dict, singleton=Singleton("skip", "k"))
    app.external(
        "limited", dict, throttle=Throttle(1, "9d", "k"), rate_limit=RateLimit(2, "9d", "k")
    )
    app.external("paused", dict)
    app.external("handler", rate_limit=RateLimit(1, "9d", lambda it: it["payload"]["k"]))

    @app.workflow(idempotency_key=("k", "id"))
    async def echo(ctx, job: dict):
        return await ctx.step("echo", dict, job, throttle=Throttle(9, "9d", "k"))

    @app.workflow(on_failure="handler")
    async def failing(ctx, job: dict):
        raise PermanentError(job["k"])

    @app.workflow(signals={"unread": str}, updates={"ask": str})
    async def waiting(ctx, job: dict):
        await ctx.start_child("child", "child", job, on_parent_close="abandon")
        await ctx.emit("tell", "brief", job)
        await ctx.wait_for_update("ask", lambda text: text)
        await ctx.wait_for_event("told", key=job["k"] + "-never", timeout="9d")

    return app


def fill(client, tenant, marker):
    def start(workflow, number, **how):
        job = {"k": marker, "id": f"{marker}-{number}"}
        return client.start(workflow, job, id=job["id"], tenant=tenant, context=marker, **how)

    client.pause("paused", tenant=tenant, reason=marker)
    client.emit("told", {"k": marker}, id=marker, tenant=tenant)
    for workflow in ("debounced", "batched", "queued", "single", "limited", "failing", "echo"):
        for number in range(2):
            start(workflow, number)
    start("paused", 0), start("paused", 1, delay="9d"), start("limited", 2)
    waiting = start("waiting", 0)
    assert client.signal(waiting, "unread", marker, id=f"signal-{marker}").status == "confirmed"
    run_id = None
    while run_id is None:
        run_id = client.describe(waiting).result.get("run_id")
    assert client.update(run_id, "ask", marker).result == marker


app = make_app(os.environ.get("TIDEGATE_TEST_APP", "tenants"))
