"""Mistakes fail at import or boot, and name the workflow and the field."""

import subprocess
import sys
from datetime import timedelta

import pytest
from pydantic import BaseModel

import tidegate
from tidegate import (
    App,
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    DeclarationError,
    RateLimit,
    Schedule,
    Simulation,
    Singleton,
    Throttle,
)


class User(BaseModel):
    id: int


class Edit(BaseModel):
    doc: str = "d"
    user: User | None = None


MISTAKES = {
    "debounce key 'docId' is not a field of Edit (doc, user)": {"debounce": Debounce(1, "docId")},
    "throttle key 'user.name' is not a field of User": {"throttle": Throttle(1, 1, "user.name")},
    "idempotency_key 'rev' is not a field": {"idempotency_key": ("doc", "rev")},
    "priority 'rank' is not a field": {"priority": "rank"},
    "concurrency limit must be a whole number of at least 1": {"concurrency": Concurrency(0)},
    "rate_limit limit must be a whole number": {"rate_limit": [RateLimit(1.5, 1)]},
    "throttle period 'often' is not a duration": {"throttle": Throttle(1, "often")},
    "start_timeout -1 is not a duration": {"start_timeout": -1},
    "batch max_size is 10,001, over the limit": {"batch": Batch(10_001, 1)},
    "singleton mode must be one of": {"singleton": Singleton("queue")},
    "concurrency must be a Concurrency(...)": {"concurrency": 3},
    "did you mean 'debounce'": {"debounse": Debounce(1)},
    "concurrency key 'user.id' is not among the batch key's": {
        "batch": Batch(2, 1, "doc"),
        "concurrency": Concurrency(1, "user.id"),
    },
    "pool 'search' has limit 3 and no key here": {"concurrency": Concurrency(3, pool="search")},
    "pool 'search' has limit 2 and a key here": {"concurrency": Concurrency(2, "doc", "search")},
    "on_failure: unknown workflow 'alrt'": {"on_failure": "alrt"},
    "on_failure 'other' takes User, not a FailureReport": {"on_failure": "other"},
    "on: unknown event 'edited'": {"on": "edited"},
    "cancel_on: unknown event 'edited'": {"cancel_on": CancelOn("edited", "doc")},
    "needs a key, a match or both": {"cancel_on": CancelOn("keyless")},
    "event 'keyless' has none": {"cancel_on": CancelOn("keyless", "doc")},
    "schedule cron '61 * * * *' is not valid": {"schedule": Schedule("61 * * * *")},
    "schedule cron '61 * * * * *' is not valid": {"schedule": Schedule("61 * * * * *")},
    "schedule cron '0 0 30 2 *' is not valid": {"schedule": Schedule("0 0 30 2 *")},
    "schedule timezone 'Mars/Base' is unknown": {"schedule": Schedule("* * * * *", "Mars/Base")},
    "schedule overlap must be one of": {"schedule": Schedule("* * * * *", overlap="allow")},
    "schedule payload is not a valid Edit": {"schedule": Schedule("* * * * *", payload={"doc": 1})},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_the_workflow_and_the_field(message):
    app = App("docs")
    app.event("keyless")
    app.external("other", User, concurrency=Concurrency(2, pool="search"))
    with pytest.raises(DeclarationError, match=r"^workflow 'reindex': ") as caught:
        app.external("reindex", Edit, **MISTAKES[message])
        Simulation(app)
    assert message in str(caught.value)


def test_a_body_must_be_async_take_a_list_if_batched_and_have_a_name_of_its_own():
    app = App("docs")

    async def one(ctx, edit: Edit): ...

    with pytest.raises(DeclarationError, match="must be `async def`"):
        app.workflow(lambda ctx, edit: None)
    with pytest.raises(DeclarationError, match=r"'one': with batch=, its body must take list"):
        app.workflow(batch=Batch(2, 1))(one)
    assert [app.workflow(one).name, app.workflow(name="two")(one).name] == ["one", "two"]
    with pytest.raises(DeclarationError, match="'one': it is declared twice"):
        app.workflow(one)


@pytest.mark.parametrize(
    "period", [timedelta(minutes=90), 5400, 5400.0, "1h30m", "90 minutes", "5400000ms"]
)
def test_a_duration_has_many_spellings(period):
    assert App("docs").external("w", debounce=Debounce(period)).debounce.period_ms == 5_400_000


def test_every_public_name_imports_from_the_package():
    assert [name for name in tidegate.__all__ if not hasattr(tidegate, name)] == []


def test_declaring_an_app_loads_no_kafka_rocksdb_or_faust():
    script = """
import sys
from tidegate import App, Concurrency, Context, FailureReport, Retry, Schedule
App("docs").external("w", concurrency=Concurrency(1), schedule=Schedule("* * * * *"))
print(sorted({"confluent_kafka", "aiokafka", "rocksdict", "faust"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
