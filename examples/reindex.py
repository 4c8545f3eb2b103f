"""Keep a search index up to date without indexing every keystroke.

    tidegate dev examples/reindex.py
    tidegate start examples/reindex.py reindex '{"tenant": "acme", "doc": "plan", "rev": 1}'
    tidegate emit examples/reindex.py doc.deleted '{"tenant": "acme", "doc": "plan"}'

The periods are short, so that there is something to watch. Real ones would be minutes.
"""

import asyncio

from pydantic import BaseModel

from tidegate import App, Batch, CancelOn, Concurrency, Context, Debounce

app = App("docs")


class Edit(BaseModel):
    tenant: str
    doc: str
    rev: int


class Deleted(BaseModel):
    tenant: str
    doc: str


deleted = app.event("doc.deleted", Deleted, key=("tenant", "doc"))


@app.workflow(
    # A revision is indexed once, however often it is announced.
    idempotency_key=("tenant", "doc", "rev"),
    # Wait until the typing stops, but no longer than five seconds.
    debounce=Debounce(key=("tenant", "doc"), period="1s", timeout="5s"),
    # The search engine likes bulk requests.
    batch=Batch(key="tenant", max_size=3, timeout="500ms"),
    # One request for each tenant, so that none crowds out the others, and eight in all.
    concurrency=[Concurrency(limit=1, key="tenant"), Concurrency(limit=8, pool="search")],
    # Nobody needs a deleted document indexed.
    cancel_on=CancelOn(deleted, key=("tenant", "doc")),
)
async def reindex(ctx: Context, edits: list[Edit]) -> list[str]:
    texts = await ctx.step("fetch", fetch, edits)
    return await ctx.step("index", index, texts)


async def fetch(edits: list[Edit]) -> dict[str, str]:
    """Stands in for the document store."""
    await asyncio.sleep(0.3)
    return {f"{edit.doc}@{edit.rev}": f"The text of {edit.doc}." for edit in edits}


async def index(texts: dict[str, str]) -> list[str]:
    """Stands in for the search engine's bulk API."""
    await asyncio.sleep(0.7)
    return list(texts)
