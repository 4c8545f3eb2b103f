"""Seals what an input record holds for encrypted work, so that not even its own topic shows it."""

from msgspec import Raw

from tidegate.schemas.declarations.catalog import KEYS_VARIABLE, Catalog
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.keys import is_run_id, is_sealed_run
from tidegate.schemas.records import NULL, ControlRecord, ErrorInfo, EventRecord, Input, StartRecord
from tidegate.schemas.sealing import Sealer
from tidegate.schemas.seals import MESSAGE, is_sealed


def seal_input(catalog: Catalog, record: Input, *, secret: bool = False) -> None:
    """With `secret`, whatever it is for. Raises `ConfigError` if there is no key to do it with."""
    if isinstance(record, StartRecord):
        if secret or catalog.workflow(record.workflow).encrypt:
            why = f"workflow {record.workflow!r} encrypts its payloads"
            record.payload = _sealed(catalog, why, record.payload)
            if record.signal is not None:
                record.signal.payload = _sealed(catalog, why, record.signal.payload)
    elif isinstance(record, EventRecord):
        _seal_event(catalog, record, secret)
    elif record.op == "schedule":
        named = catalog.workflows.get(record.workflow or "")
        if secret or (named is not None and named.encrypt):
            why = f"workflow {record.workflow!r} encrypts its payloads"
            record.payload = _sealed(catalog, why, record.payload)
    elif record.op == "finish":
        _seal_finish(catalog, record, secret)
    elif record.op in ("signal", "update") and record.payload != NULL:
        _seal_message(catalog, record, secret)


def _seal_event(catalog: Catalog, record: EventRecord, secret: bool) -> None:
    """Any body may wait for any event. So all are sealed, and most only provisionally."""
    if secret or catalog.encrypts:
        secret = secret or any(
            each.encrypt and record.name in each.triggers for each in catalog.workflows.values()
        )
        why = f"event {record.name!r} may reach a workflow that encrypts"
        record.payload = _sealed(catalog, why, record.payload, provisional=not secret)


def _seal_message(catalog: Catalog, record: ControlRecord, secret: bool) -> None:
    why = f"{record.op} {record.name!r} is for an encrypted run"
    named = catalog.workflows.get(record.workflow or "")
    if secret or _is_for_sealed_run(record) or (named is not None and named.encrypt):
        record.payload = _sealed(catalog, why, record.payload)
    elif named is None and catalog.encrypts and catalog.sealer:
        # The run may have begun before its workflow was given `encrypt=True`.
        record.payload = _sealed(catalog, why, record.payload, provisional=True)


def _seal_finish(catalog: Catalog, record: ControlRecord, secret: bool) -> None:
    if not (secret or _is_for_sealed_run(record)):
        return
    why = f"finish: run {record.run_id} is encrypted"
    if record.output != NULL:
        record.output = _sealed(catalog, why, record.output)
    if (error := record.error) and error.message and not MESSAGE.fullmatch(error.message):
        record.error = ErrorInfo(error.type, _sealer(catalog, why).seal_message(error.message))


def _is_for_sealed_run(record: ControlRecord) -> bool:
    return record.run_id is not None and is_run_id(record.run_id) and is_sealed_run(record.run_id)


def _sealed(catalog: Catalog, why: str, value: Raw, *, provisional: bool = False) -> Raw:
    if is_sealed(text := bytes(value)):
        return value
    return Raw(_sealer(catalog, why).seal(text, provisional=provisional))


def _sealer(catalog: Catalog, why: str) -> Sealer:
    if not catalog.sealer:
        raise ConfigError(
            f"{why}, and this process has no encryption key, so nothing was sent; "
            f"set {KEYS_VARIABLE} or App(encryption_keys=)"
        )
    return catalog.sealer
