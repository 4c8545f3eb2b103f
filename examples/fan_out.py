"""Translate a manual page by page. All manuals share one allowance at the translation service.

tidegate dev examples/fan_out.py
tidegate start examples/fan_out.py translate '{"pages": ["a", "b", "c"], "into": ["de", "fr"]}'
"""

import asyncio

from pydantic import BaseModel

from tidegate import App, Context, PermanentError, RunFailed, Throttle

# Every attempt takes a permit, so retries cannot push the service over its limit.
ALLOWANCE = Throttle(limit=5, period="2s", pool="translator")

app = App("manuals")


class Manual(BaseModel):
    pages: list[str]
    into: list[str]


class Edition(BaseModel):
    pages: list[str]
    language: str


class Report(BaseModel):
    editions: dict[str, list[str]] = {}
    failed: dict[str, str] = {}


@app.workflow
async def edition(ctx: Context, job: Edition) -> list[str]:
    steps = [
        ctx.step(f"page {number}", call_service, page, job.language, throttle=ALLOWANCE)
        for number, page in enumerate(job.pages, 1)
    ]
    return await asyncio.gather(*steps)


@app.workflow
async def translate(ctx: Context, manual: Manual) -> Report:
    """One child for each language, so that one which fails costs the others nothing."""
    children = {
        each: await ctx.start_child(each, edition, Edition(pages=manual.pages, language=each))
        for each in dict.fromkeys(manual.into)
    }
    report = Report()
    for language, child in children.items():
        try:
            report.editions[language] = await child.result()
        except RunFailed as error:
            report.failed[language] = error.error_message
    return report


async def call_service(text: str, language: str) -> str:
    """Stands in for the translation service."""
    await asyncio.sleep(0.2)
    if language not in ("de", "es", "fr"):
        raise PermanentError(f"no translation into {language!r}")
    return f"[{language}] {text}"
