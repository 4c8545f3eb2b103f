"""Questions that need the user's code. Intake answers them with commands.

So the processors never call that code, and neither does a replay.
"""

from tidegate.schemas.commands import Request
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.starts import Origin, RoutedEvent, Watch
from tidegate.schemas.stored import Loader, Tagged


class Ask(Tagged):
    """Those with the same place in `about` keep their order."""

    about: str
    workflow: str


class Submit(Ask):
    """Start a child, a schedule's slot (whose payload intake makes) or a failure report."""

    start_id: str
    payload: bytes | None
    origin: Origin
    tenant: str | None = None
    context: bytes | None = None


class ReportFailure(Ask):
    handler: str
    start_id: str
    payload: bytes
    run_id: str | None
    error: ErrorInfo
    reason: str
    failed_ms: int
    tenant: str | None
    context: bytes | None
    batched: bool = False  # `payload` is `{"items": [...]}`, and each item may be sealed


class Match(Ask):
    start_id: str
    payload: bytes
    event: RoutedEvent
    watches: list[Watch]


class Revalidate(Ask):
    """Is `about` a waiting start, or the job of a restart."""

    payload: bytes
    shape: str
    batched: bool = False


class CheckMessage(Ask):
    request: Request


class Stalled(Ask):
    since_ms: int
    state: str
    reason: str = "no_progress"
    name: str | None = None
    tenant: str | None = None
    start_id: str = ""


class Deferred(Ask):
    """Input that has waited for a node that declares `workflow`, which may name an event.

    `value` is that of an input record or, with the topic `asks`, the ask for a start.
    """

    until_ms: int
    start_id: str | None  # None for an event
    tenant: str | None
    sent_ms: int
    value: bytes
    sealed: bool = False
    topic: str = "asks"
    partition: int = 0
    offset: int = 0
    key: bytes | None = None
    headers: list[tuple[str, bytes | None]] | None = None
    row: str = ""  # its key in `deferrals`
    erased: tuple[str, ...] = ()  # the tags of the tenants that were erased while it waited


AnyAsk = Submit | ReportFailure | Match | Revalidate | CheckMessage | Stalled | Deferred
load_ask: Loader[AnyAsk] = Loader(AnyAsk)
load_asks: Loader[list[AnyAsk]] = Loader(list[AnyAsk])
