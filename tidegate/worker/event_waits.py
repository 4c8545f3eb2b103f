"""A run's waits for events. Each takes the earliest event that fits, and that no other has taken.

A wait goes by rounds: the home offers one event, and the wait takes it or asks for the next. Only
the last round stays in the journal, so its note holds all that the earlier ones found out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from tidegate.schemas import commands as c
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.durations import duration_text
from tidegate.schemas.errors import EventExpired, InvalidInput
from tidegate.schemas.stored import dump
from tidegate.schemas.tasks import AGAIN, EXPIRED, ForEvent
from tidegate.topology.intake.routing import event_key
from tidegate.worker.calls import BodyCalls
from tidegate.worker.errors import blamed
from tidegate.worker.taken_events import TakenEvents, load_taken
from tidegate.worker.waits import deadline_ms, load_numbers, timed_out

_MOST_TOLD = 256  # taken events that the home passes over by itself; others cost a round each


def _key_of(event: EventType[Any], payload: object) -> str | None:
    try:
        return event_key(event, payload)
    except InvalidInput:  # a deploy has changed the key since the event came
        return None


class EventWaits:
    def __init__(self, calls: BodyCalls) -> None:
        self._calls, self._home = calls, calls.home
        carried = calls.home.task.events
        self._taken = {} if carried is None else load_taken(carried)  # by event

    def for_next_lap(self) -> bytes | None:
        carried = {name: taken.for_next_lap() for name, taken in self._taken.items()}
        return dump(carried) if carried else None

    async def wait(
        self,
        event: EventType[Any],
        key: str | None,
        match: Callable[[Any], object] | None,
        from_start: bool,
        timeout_ms: int,
    ) -> Any:
        calls, home = self._calls, self._home
        call = calls.names.claim_next(f"event:{event.name}")
        taken = self._taken.setdefault(event.name, TakenEvents())
        after = taken.after(key)
        since_ms = max(home.task.sent_ms, taken.since_ms) if from_start else home.host.now_ms()
        until_ms, last = deadline_ms(home, timeout_ms), None
        # Whether an event that has expired may have fitted, and whether one was left for others.
        unsure, passed_over = False, not from_start
        while True:
            later = taken.listed_after(after)[-_MOST_TOLD:]
            what = ForEvent(event.name, key, since_ms, until_ms, after, tuple(later), unsure)
            note = dump([since_ms, until_ms, int(unsure), int(passed_over)])
            cancel = partial(self._forgo, call)
            entry = await calls.wait(call + AGAIN, "event", what, note, cancel, last)
            since_ms, until_ms, *flags = load_numbers(entry.note or b"")
            unsure, passed_over = map(bool, flags)
            if entry.error == EXPIRED:
                if match is None and entry.event and not taken.has(entry.event, None):
                    raise self._expired(call, event, "came")
                unsure = passed_over = True
            elif entry.error is not None:
                if unsure:
                    raise self._expired(call, event, "may have come")
                if not passed_over:
                    taken.advance(key, f"{until_ms:012x}")
                raise timed_out(home, call, f"event {event.name!r}", timeout_ms)
            else:
                after = entry.cursor
                if entry.event not in taken.listed:
                    got = await calls.load(home.about(call, "got what"), event.payload, entry.value)
                    is_new = not taken.has(
                        entry.event, _key_of(event, got) if key is None else None
                    )
                    if is_new and (match is None or match(got)):
                        taken.add(key, entry.cursor, entry.event)
                        if not passed_over:
                            taken.advance(key, entry.cursor)
                        calls.size += entry.size
                        return got
                    passed_over |= is_new
            last = home.journal.remove(call + AGAIN)

    def _forgo(self, call: str) -> None:
        if self._home.drop_wait(call + AGAIN):
            self._home.report(c.Forgo, call)

    def _expired(self, call: str, event: EventType[Any], verb: str) -> EventExpired:
        message = (
            f"run {self._home.task.run_id}: an event {event.name!r} {verb} before this wait, and "
            f"is past its keep of {duration_text(event.keep_ms)}; give app.event a longer keep=, "
            "or wait with since='wait_start'"
        )
        return blamed(EventExpired(message), call)
