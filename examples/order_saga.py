"""Reserve, charge and ship an order, and take it all back if any part falls through.

    tidegate dev examples/order_saga.py
    tidegate start examples/order_saga.py place_order \
        '{"id": "o1", "sku": "desk", "cents": 90000}' --id o1
    tidegate signal examples/order_saga.py place_order o1 approval '{"by": "sales", "ok": true}'
"""

from pydantic import BaseModel

from tidegate import App, CancelOn, Context, PermanentError, Retry

APPROVAL_OVER_CENTS = 50_000

app = App("shop")


class Order(BaseModel):
    id: str
    sku: str
    cents: int


class Approval(BaseModel):
    by: str
    ok: bool


class Withdrawal(BaseModel):
    order_id: str


class NotApproved(Exception):
    pass


withdrawn = app.event("order.withdrawn", Withdrawal, key="order_id")


@app.workflow(
    idempotency_key="id",
    signals={"approval": Approval},
    cancel_on=CancelOn(withdrawn, key="id"),
)
async def place_order(ctx: Context, order: Order) -> str:
    # A step can run twice, so each service is given a key by which it knows a repeat.
    await ctx.step("reserve", lambda: reserve(ctx.step_id, order.sku), undo=release)
    if order.cents > APPROVAL_OVER_CENTS:
        approval: Approval = await ctx.wait_for_signal("approval", timeout="3d")
        if not approval.ok:
            raise NotApproved(f"{approval.by} refused order {order.id}")
    await ctx.step(
        "charge",
        lambda: charge(ctx.step_id, order.cents),
        retry=Retry(max_attempts=5, initial="10s"),
        undo=refund,
    )
    return await ctx.step("ship", ship, order)


# These stand in for a warehouse, a payment provider and a carrier.
reservations: dict[str, str] = {}
charges: dict[str, int] = {}


def reserve(key: str, sku: str) -> str:
    reservations[key] = sku
    return key


def release(reservation: str) -> None:
    reservations.pop(reservation, None)


def charge(key: str, cents: int) -> str:
    charges[key] = cents
    return key


def refund(payment: str) -> None:
    charges.pop(payment, None)


def ship(order: Order) -> str:
    if order.sku == "piano":
        raise PermanentError("the carrier takes no pianos")
    return f"parcel-{order.id}"
