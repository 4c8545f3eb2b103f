"""What is stored of an ended run."""

from msgspec import field

from tidegate.processors.rows import Child, Input, Run
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.starts import RoutedStart
from tidegate.schemas.stored import Stored
from tidegate.schemas.tasks import Entry


class Bundle(Stored):
    """All of an ended run's rows."""

    run: Run
    input: Input | None
    entries: list[Entry] = field(default_factory=list)
    children: dict[str, Child] = field(default_factory=dict)
    bulk: dict[str, bytes] = field(default_factory=dict)  # by the child's name
    starts: dict[str, RoutedStart] = field(default_factory=dict)  # of its fates, by address


class RunSummary(Stored):
    """What it takes to list and to forget an ended run, beyond what the row's key says."""

    start_id: str
    took_ms: int
    generation: int
    pieces: int = 0  # of its bundle
    tenant: str | None = None
    key: str | None = None
    labels: dict[str, str] | None = None
    error: ErrorInfo | None = None
    members: list[str] | None = None  # unless it has one, whose address follows from its id
    other_labels: list[dict[str, str]] | None = None  # as in its `Input`
