"""Tidegate decides when workflow starts may run, and runs them durably on Kafka.

Names are imported when first used, so that `tidegate --help` is quick and declaring an app loads
neither Kafka, RocksDB nor Faust.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidegate.app import App
    from tidegate.checking.findings import ReplayFinding
    from tidegate.client import AsyncClient, AsyncHandle, Client
    from tidegate.interface.handles import Handle
    from tidegate.interface.watching import RunStatus
    from tidegate.schemas.declarations.controls import (
        Batch,
        CancelOn,
        Concurrency,
        Debounce,
        Fair,
        RateLimit,
        Schedule,
        Singleton,
        Throttle,
    )
    from tidegate.schemas.declarations.events import EventType
    from tidegate.schemas.declarations.reports import FailureReport, Stall, StepInfo
    from tidegate.schemas.declarations.sources import Event, SourceRecord, Start
    from tidegate.schemas.declarations.workflows import Workflow
    from tidegate.schemas.errors import (
        BrokerUnavailable,
        ConfigError,
        DeclarationError,
        EventExpired,
        IncompatibleVersion,
        InvalidInput,
        InvalidStep,
        NotAdmitted,
        PermanentError,
        ReplayDiverged,
        RetryAfter,
        RunCancelled,
        RunFailed,
        SerializationError,
        SizeLimitExceeded,
        StepExhausted,
        TidegateError,
        Unavailable,
        WaitTimeout,
        WouldDeadlock,
    )
    from tidegate.schemas.records import (
        Admission,
        Cancellation,
        DeadLetter,
        ErrorInfo,
        LedgerEntry,
        Outcome,
        Receipt,
        Reply,
    )
    from tidegate.testing import AsyncSimulation, Simulation
    from tidegate.worker.attempts import current_step
    from tidegate.worker.children import ChildHandle
    from tidegate.worker.context import Context
    from tidegate.worker.retries import Retry

__all__ = [
    "Admission",
    "App",
    "AsyncClient",
    "AsyncHandle",
    "AsyncSimulation",
    "Batch",
    "BrokerUnavailable",
    "CancelOn",
    "Cancellation",
    "ChildHandle",
    "Client",
    "Concurrency",
    "ConfigError",
    "Context",
    "DeadLetter",
    "Debounce",
    "DeclarationError",
    "ErrorInfo",
    "Event",
    "EventExpired",
    "EventType",
    "FailureReport",
    "Fair",
    "Handle",
    "IncompatibleVersion",
    "InvalidInput",
    "InvalidStep",
    "LedgerEntry",
    "NotAdmitted",
    "Outcome",
    "PermanentError",
    "RateLimit",
    "Receipt",
    "ReplayDiverged",
    "ReplayFinding",
    "Reply",
    "Retry",
    "RetryAfter",
    "RunCancelled",
    "RunFailed",
    "RunStatus",
    "Schedule",
    "SerializationError",
    "Simulation",
    "Singleton",
    "SizeLimitExceeded",
    "SourceRecord",
    "Stall",
    "Start",
    "StepExhausted",
    "StepInfo",
    "Throttle",
    "TidegateError",
    "Unavailable",
    "WaitTimeout",
    "Workflow",
    "WouldDeadlock",
    "current_step",
]

# The lightest first: a name is taken from the first of these that has it.
_MODULES = (
    "schemas.errors",
    "schemas.records",
    "schemas.declarations.controls",
    "schemas.declarations.events",
    "schemas.declarations.reports",
    "schemas.declarations.sources",
    "checking.findings",
    "app",
    "worker.retries",
    "worker.attempts",
    "worker.children",
    "worker.context",
    "interface.handles",
    "interface.asynchronous",
    "testing",
    "client",
)


def _find(name: str) -> Any:
    if name in __all__:
        for each in _MODULES:
            module = vars(import_module(f"{__name__}.{each}"))
            if name in module:
                globals()[name] = module[name]
                return module[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # or type checkers would accept any name
    __getattr__ = _find


def __dir__() -> list[str]:
    return list(__all__)
