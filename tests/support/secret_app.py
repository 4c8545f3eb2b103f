"""An app that passes a secret through everything that a run can store."""

import os

from pydantic import BaseModel

from tidegate import App, Batch, CancelOn, Concurrency, FailureReport, PermanentError, Retry


class Note(BaseModel):
    key: str
    text: str


async def echo(text: str) -> str:
    return text


async def discard(text: str) -> None:
    pass


async def refuse() -> None:
    raise PermanentError("no")


def make_app(name, keys=None):
    app = App(name, encryption_keys=keys)
    told = app.event("told", Note, key="key")
    emitted = app.event("emitted", Note, key="key")

    @app.workflow(encrypt=True)
    async def child(ctx, note: Note) -> str:
        return note.text

    @app.workflow(
        encrypt=True,
        concurrency=Concurrency(limit=1, key="key"),
        cancel_on=CancelOn(told, match=lambda event, note: event.text == "stop"),
        signals={"go": Note},
        updates={"ask": Note},
    )
    async def parent(ctx, note: Note) -> list[str]:
        stepped = await ctx.step("echo", echo, note.text, undo=discard)
        signal = await ctx.wait_for_signal("go")
        await ctx.wait_for_update("ask", lambda update: update.text)
        event = await ctx.wait_for_event(told, key=note.key)
        await ctx.emit("tell", emitted, note)
        handle = await ctx.start_child("child", child, note)
        return [stepped, signal.text, event.text, await handle.result()]

    @app.workflow  # not encrypted itself, but the reports that it gets are
    async def handler(ctx, report: FailureReport) -> bool:
        return len(report.payload["items"]) == 2

    @app.workflow(encrypt=True, batch=Batch(max_size=2, timeout="1m"), on_failure="handler")
    async def failing(ctx, notes: list[Note]) -> None:
        await ctx.step("refuse", refuse)

    @app.workflow
    async def plain_child(ctx, note: Note) -> int:
        return await ctx.step("parse", int, note.text, retry=Retry(max_attempts=2, initial=0))

    @app.workflow(encrypt=True, on_failure="relay")
    async def careless(ctx, note: Note) -> int:
        return await (await ctx.start_child("child", plain_child, note)).result()

    @app.workflow
    async def relay(ctx, report: FailureReport) -> str:
        return report.error_message

    app.external("numbered", Note, encrypt=True, priority=lambda note: int(note.text))
    app.external("outside", Note, encrypt=True)
    app.external("open", Note)
    return app


app = make_app(os.environ.get("TIDEGATE_TEST_APP", "secrets"))
