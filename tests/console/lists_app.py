"""The workflows for the tests of the console's lists, limits and tenants."""

from pathlib import Path

from pydantic import BaseModel, model_validator

from tidegate import Batch, Concurrency, Fair, PermanentError


class Job(BaseModel):
    doc: str = "d"
    org: str = "o"
    weight: int = 1
    error: str = ""  # with which its first generation fails


class Perishable(BaseModel):
    note: str
    needs: str  # a file without which it is invalid

    @model_validator(mode="after")
    def _is_fresh(self):
        assert Path(self.needs).exists(), f"{self.note} has gone off"
        return self


def declare(app):
    async def charge(ctx, job: Job) -> None:
        if job.error and ctx.generation == 1:
            raise PermanentError(job.error)

    app.workflow(labels={"org": "org"}, concurrency=Concurrency(50, key="doc"))(charge)
    app.workflow(name="charge_sealed", encrypt=True)(charge)
    fair = Concurrency(1, key="doc", fair=Fair("org", weight="weight"))
    app.external("render", Job, labels={"org": "org"}, concurrency=fair)
    app.external("digest", Job)
    app.external("bill", Job, concurrency=Concurrency(1, key=("org", "weight")))
    app.external("paired", Job, labels={"org": "org"}, batch=Batch(2, "1h"), cancel_grace=0)
    app.external("perishable", Perishable)
    app.external("perishable_sealed", Perishable, encrypt=True)
