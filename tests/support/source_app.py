"""An app with sources, named by TIDEGATE_TEST_APP. Run as a script, it is a `sources` process."""

import json
import logging
import os
import sys

from tidegate import App, Concurrency, Event, Start, Unavailable

app = App(os.environ.get("TIDEGATE_TEST_APP", "orders"))
seen = app.event("seen", dict)
app.external("ship", dict, concurrency=Concurrency(limit=10_000, key="customer"))


@app.source(
    f"{app.name}-orders",
    name=os.environ.get("TEST_NAME"),
    since=os.environ.get("TEST_SINCE", "beginning"),
)
def orders(record):
    if record.value is None:
        yield Event(seen, {"gone": record.key.decode(), "headers": repr(record.headers)})
    elif record.value.startswith(b"wait for "):
        if not os.path.exists(record.value.removeprefix(b"wait for ")):
            raise Unavailable(retry_after=0.1)
    else:
        yield Start("ship", json.loads(record.value))


if __name__ == "__main__":
    from tidegate.schemas.errors import TidegateError
    from tidegate.sources import run_sources
    from tidegate.topology.settings import Settings

    logging.basicConfig(level=os.environ.get("TEST_LOG", "INFO"))
    try:
        run_sources(app.catalog, Settings(kafka_config=json.loads(sys.argv[1]), encoding="json"))
    except TidegateError as error:
        sys.exit(str(error))
