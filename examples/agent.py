"""An agent that works toward a goal for as long as it takes, and asks before it changes anything.

tidegate dev examples/agent.py
tidegate start examples/agent.py agent '{"goal": "tidy the wiki"}' --id wiki
tidegate watch examples/agent.py agent wiki
tidegate signal examples/agent.py agent wiki approval '{"turn": 8, "by": "ana", "ok": true}'
"""

import asyncio
from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel

from tidegate import App, Context, Retry, WaitTimeout

TURNS_IN_A_LAP = 5
NOTES_KEPT = 20

app = App("agents")


class Task(BaseModel):
    """All that the agent remembers. It is the payload of each lap."""

    goal: str
    turn: int = 0
    notes: list[str] = []


class Action(BaseModel):
    tool: Literal["read", "delete", "answer"]
    argument: str


class Approval(BaseModel):
    turn: int  # so that a late or repeated approval cannot pass for that of another action
    by: str
    ok: bool


@app.workflow(signals={"approval": Approval})
async def agent(ctx: Context, task: Task) -> str:
    def report(doing: str) -> None:
        ctx.progress({"turn": task.turn, "doing": doing})

    for _ in range(TURNS_IN_A_LAP):
        task.turn += 1
        action = await ctx.step(f"think {task.turn}", think, task, report, retry=Retry(5))
        if action.tool == "answer":
            return action.argument
        refusal = None
        if action.tool == "delete":
            report(f"asking to delete {action.argument}")
            refusal = await ask(ctx, task.turn)
        note = refusal or await ctx.step(f"act {task.turn}", use_tool, action)
        task.notes = [*task.notes, note][-NOTES_KEPT:]
    # The journal begins empty again, so a replay is as quick in a year as it is today.
    await ctx.continue_as_new(task)


async def ask(ctx: Context, turn: int) -> str | None:
    """Why this turn's action may not be taken. None if it may."""
    while True:
        try:
            # The ledger now says `awaiting`, which is the cue to tell a person.
            approval: Approval = await ctx.wait_for_signal("approval", timeout="3d")
        except WaitTimeout:
            return "nobody answered"
        if approval.turn == turn:
            return None if approval.ok else f"{approval.by} refused"


# These stand in for a model and its tools.
pages = {f"page-{number}" for number in range(1, 8)}


async def think(task: Task, report: Callable[[str], None]) -> Action:
    for tokens in (100, 200):
        report(f"thinking, {tokens} tokens")
        await asyncio.sleep(0.5)
    if task.turn <= 7:
        return Action(tool="read", argument=f"page-{task.turn}")
    if task.turn == 8:
        return Action(tool="delete", argument="page-3")
    return Action(tool="answer", argument=f"{task.goal}: {task.notes[-1]}")


def use_tool(action: Action) -> str:
    if action.tool == "read":
        return f"read {action.argument}"
    pages.discard(action.argument)
    return f"deleted {action.argument}"
