"""What strict mypy says of a user's module."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODULE = """
import asyncio
from typing import assert_type

from pydantic import BaseModel

from tidegate import App, AsyncClient, Client, Context, Retry, Simulation

app = App("shop")

class Order(BaseModel):
    cents: int

class Other(BaseModel):
    name: str

placed = app.event("placed", Order)

def price(order: Order, count: int) -> int:
    return order.cents * count

async def label(cents: int) -> str:
    return str(cents)

@app.workflow
async def child(ctx: Context, order: Order) -> int:
    return order.cents

@app.workflow(version=2)
async def parent(ctx: Context, order: Order) -> str:
    assert_type(await ctx.step("a", price, order, 2, retry=Retry(5), undo=label), int)
    assert_type(await ctx.step("b", label, 2), str)
    number, text = await asyncio.gather(ctx.step("c", price, order, 1), ctx.step("d", label, 1))
    assert_type(number, int)
    assert_type(await (await ctx.start_child("e", child, order)).result(), int)
    assert_type(await ctx.wait_for_event(placed), Order)
    await ctx.step("f", price, order, "two")  # wrong
    await ctx.step("g", label, "two")  # wrong
    await ctx.step("h", price, order)  # wrong
    await ctx.step("i", label, 2, undo=label)  # wrong
    await ctx.start_child("j", child, Other(name="x"))  # wrong
    await ctx.emit("k", placed, Other(name="x"))  # wrong
    return text

async def use(client: Client, other: AsyncClient, sim: Simulation) -> None:
    assert_type(client.start(parent, Order(cents=1)).result(), str)
    assert_type(await (await other.start(parent, Order(cents=1))).result(), str)
    assert_type(sim.start(parent, Order(cents=1)).result(), str)
    client.start(parent, Other(name="x"))  # wrong
    await other.start(parent, Other(name="x"))  # wrong
    sim.start(parent, Other(name="x"))  # wrong
"""


def test_mypy_accepts_typed_steps_and_refuses_each_wrong_argument_and_payload(tmp_path):
    module = tmp_path / "shop.py"
    module.write_text(MODULE)
    examples = [f"examples/{name}.py" for name in ("order_saga", "fan_out", "reindex", "agent")]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", module]
    output = subprocess.run([*command, *examples], cwd=ROOT, capture_output=True, text=True).stdout
    # By base name, since mypy's cache repeats the path that it first saw.
    refused = {Path(line.split(": ")[0]).name for line in output.splitlines() if ": error:" in line}
    lines = enumerate(MODULE.splitlines(), 1)
    assert refused == {f"shop.py:{n}" for n, line in lines if line.endswith("# wrong")}, output
