"""The workflows for the tests of the console's lists, limits and tenants."""

from pydantic import BaseModel

from tidegate import Concurrency, Fair, PermanentError


class Job(BaseModel):
    doc: str = "d"
    org: str = "o"
    weight: int = 1
    error: str = ""  # with which its first generation fails


def declare(app):
    async def charge(ctx, job: Job) -> None:
        if job.error and ctx.generation == 1:
            raise PermanentError(job.error)

    app.workflow(labels={"org": "org"}, concurrency=Concurrency(50, key="doc"))(charge)
    app.workflow(name="charge_sealed", encrypt=True)(charge)
    fair = Concurrency(1, key="doc", fair=Fair("org", weight="weight"))
    app.external("render", Job, labels={"org": "org"}, concurrency=fair)
    app.external("digest", Job)
