"""The app of the console's tests. TIDEGATE_TEST_APP names it in their processes."""

import os
from pathlib import Path

from pydantic import BaseModel

from tests.console import lists_app, run_app
from tidegate import App, Concurrency, PermanentError, Schedule, Throttle

KEY = "A" * 43 + "="


class Order(BaseModel):
    customer: str = "c"
    n: int = 0
    note: str = ""
    needs: str = ""  # a file without which the run fails


def make_app(name, *, with_refund=False, with_returns=False):
    app = App(name, encryption_keys=[KEY])

    @app.workflow(
        concurrency=Concurrency(limit=1, key="customer"), idempotency_key=("customer", "n")
    )
    async def ship(ctx, order: Order) -> None:
        await ctx.step("pack", _echo, order.note)
        await ctx.sleep("transit", "1h")

    async def fragile(ctx, order: Order) -> None:
        await ctx.step("check", _check, order.needs)

    app.workflow(name="fails")(fragile)
    app.workflow(name="parks", suspend_on_failure=True)(fragile)

    @app.workflow(encrypt=True)
    async def secret(ctx, order: Order) -> str:
        return await ctx.step("read", _echo, order.note)

    @app.workflow
    async def ask(ctx, order: Order) -> str:
        tokens = Throttle(100, "1h", pool="tokens", cost="n", fair="customer")
        return await ctx.step("call", _echo, order.note, throttle=tokens)

    app.external("yearly", Order, schedule=Schedule("0 0 29 2 *", "Europe/Paris"))
    lists_app.declare(app)
    run_app.declare(app)
    if with_returns:
        app.external("returns", Order, idempotency_key=("customer", "n"))
    if with_refund:
        app.external("refund", Order)
    return app


async def _echo(text: str) -> str:
    return text


async def _check(path: str) -> None:
    if not Path(path).exists():
        raise PermanentError("the <b>file</b> is missing")


app = make_app(os.environ.get("TIDEGATE_TEST_APP", "shop"), with_refund=True)
