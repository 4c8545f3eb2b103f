"""The workflows that give a run's page something to explain."""

import asyncio
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from tidegate import Concurrency, PermanentError, Retry


class Case(BaseModel):
    note: str = ""
    needs: str = ""  # a file


class Gated(Case):
    @field_validator("needs")
    @classmethod
    def _exists(cls, path: str) -> str:
        assert Path(path).exists(), "its file is missing"
        return path


class Verdict(Enum):
    YES = "yes"
    NO = "<b>no</b>"


class Approver(BaseModel):
    name: str
    level: int = 1


class Approval(BaseModel):
    verdict: Verdict
    order: int = Field(gt=0, description="The <i>order's</i> number")
    by: Approver
    deputy: Approver | None = None
    refund: Decimal | None = None
    urgent: bool = False
    tier: Literal["1", 1] = "1"
    tags: list[str] = []


def declare(app):
    @app.workflow(signals={"approval": Approval, "nudge": None}, updates={"add": int})
    async def approve(ctx, case: Case) -> str:
        await ctx.wait_for_update("add", _add)
        return (await ctx.wait_for_signal("approval", timeout="3d")).model_dump_json()

    @app.workflow(labels={"note": "note"})
    async def family(ctx, case: Case) -> None:
        if ctx.lap == 1:
            await ctx.continue_as_new(case)
        await ctx.step("report", _echo, "x" * 70_000 + case.note)
        ctx.progress({"note": case.note})
        await (await ctx.start_child("kid", flaky, case)).result()

    @app.workflow
    async def flaky(ctx, case: Case) -> None:
        await ctx.step("dial", _dial, case.note, retry=Retry(initial="1h"))

    @app.workflow
    async def printer(ctx, case: Case) -> None:
        await ctx.step("print", _await_file, case.needs, concurrency=Concurrency(1, pool="press"))

    @app.workflow
    async def thrifty(ctx, case: Case) -> None:
        await ctx.wait_for_budget("credits", Path(case.needs).exists, recheck="1h")
        await ctx.sleep("rest", "1h")

    @app.workflow(concurrency=Concurrency(1, key="note"))
    async def saga(ctx, case: Case) -> None:
        await ctx.step("quote", _echo, "")
        await ctx.step("reserve", _echo, case.needs, undo=_release)
        if not case.needs:
            await ctx.step("charge", _release, "no such file")
        await ctx.sleep("deliver", "1h")

    @app.workflow(signals={"go": None})
    async def changing(ctx, case: Case) -> None:
        await ctx.step("new" if Path(case.needs).exists() else "old", _echo, "")
        await ctx.wait_for_signal("go")

    @app.workflow(encrypt=True, updates={"say": str})
    async def hushed(ctx, case: Case) -> None:
        ctx.progress(case.note)
        await ctx.step("long", _echo, case.note * 1000)
        await ctx.wait_for_update("say", _refuse_blank)
        await ctx.step("dial", _dial, case.note, retry=Retry(initial="1h"))

    app.external("gated", Gated, tenant="note")


async def _echo(text: str) -> str:
    return text


async def _add(n: int) -> int:
    if n < 0:
        raise ValueError("no <b>debts</b>")
    return n + 1


async def _refuse_blank(text: str) -> str:
    if not text:
        raise ValueError("marker")
    return text


async def _dial(note: str) -> None:
    raise ConnectionError(f"no line to {note}")


async def _await_file(path: str) -> None:
    while not Path(path).exists():
        await asyncio.sleep(0.05)


async def _release(path: str) -> None:
    if not Path(path).exists():
        raise PermanentError("the warehouse says no")
