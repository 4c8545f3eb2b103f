"""Refuses a `start_timeout` that the workflow's own controls would always outlast."""

from tidegate.schemas.declarations.checks import Checker, KeyReader
from tidegate.schemas.durations import duration_text
from tidegate.schemas.plan import Rules


def check_start_timeout(
    check: Checker, rules: Rules, debounce_key: KeyReader | None, batch_key: KeyReader | None
) -> None:
    """A batch that can fill may close at once, and a limit may have room, so those hold nobody."""
    if rules.start_timeout_ms is None or rules.debounce is None:
        return
    held_ms, holders = rules.debounce.due_ms(0, 0), "debounce holds"
    if rules.batch and rules.batch.max_size > 1 and _one_burst_per_batch(debounce_key, batch_key):
        held_ms, holders = held_ms + rules.batch.due_ms(0, 0), "debounce and batch hold"
    # A tie is won by the start only if nothing else is left to ask.
    goes_on = bool(rules.batch or rules.limits or rules.singleton)
    if rules.start_timeout_ms < held_ms + goes_on:
        held = duration_text(held_ms)
        raise check.error(
            f"start_timeout is {duration_text(rules.start_timeout_ms)}, but its {holders} a start "
            f"for {held}, so it would expire; write a start_timeout above {held}, "
            "or give the debounce a shorter period or timeout"
        )


def _one_burst_per_batch(debounce_key: KeyReader | None, batch_key: KeyReader | None) -> bool:
    """Then each winner replaces the one that waits in the batch, which never fills."""
    if debounce_key is None:
        return True
    shared = batch_key.paths if batch_key else ()
    return bool(debounce_key.paths) and set(debounce_key.paths) <= set(shared)
