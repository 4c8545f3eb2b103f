"""Refusals that depend on the app's code, which may have changed when a request comes again."""

from collections.abc import Iterator
from contextlib import contextmanager

from tidegate.schemas.commands import Request
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.records import ControlRecord


@contextmanager
def kept(record: ControlRecord, request: Request) -> Iterator[None]:
    """Leave a refusal to the request's partition, which gives a repeat its first reply."""
    try:
        yield
    except InvalidInput as error:
        if record.id is None:
            raise
        request.via, request.reason = "refused", f"{record.op}: {error}"
