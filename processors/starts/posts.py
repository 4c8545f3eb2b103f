"""Brings the signals of skipped starts to whoever holds their singleton, until one reads them.

A *post* is such a signal, with its start. It goes to the singleton's key, and from there into the
inbox of the holder, a job or a run. Its start is kept until the worker reports that the body has
read it. When the holder ends, its unread posts go back to the key. The first that finds the key
free is sent again as a start, which takes the key at once, and so gets the others.

Invariants:
- A post is in one place, until it is read, erased or a dead letter.
- A start with a signal lives at its singleton's key (see `Router.home_at_singleton`). So posts
  travel within one partition, where they keep their order and no input passes them. Where a rate
  limit is elsewhere, `controls.lobby` keeps the order.
- A holder's own post goes back only if the holder has used up another message. So each holder uses
  one up, and no post goes round for ever. It never goes back if it has an idempotency key, which
  has had its one run.
"""

from msgspec.structs import replace

from tidegate.processors.controls import pause
from tidegate.processors.events import join
from tidegate.processors.requests import inbox
from tidegate.processors.rows import SingletonKey, Waiting
from tidegate.processors.runs import undeclared, waits
from tidegate.processors.starts import jobs, letters, stopping
from tidegate.processors.tickets import run_id_of
from tidegate.processors.turn import SHARE, Turn
from tidegate.schemas.commands import HandPost, Post, ReleaseSingleton, ReturnPosts
from tidegate.schemas.keys import PLACE, identity, placed_id
from tidegate.schemas.starts import RoutedStart

_LAST = 2**62  # in its millisecond, so the event that cancelled a holder does not cancel the next


def on_post(turn: Turn, post: Post) -> None:
    start = post.start
    turn.charge(start.size)
    if (key := turn.singletons.get(post.to)) is not None:
        turn.send(HandPost(key.holder.ticket, start))
        if not key.posts_away and key.holder.ticket[:PLACE] != post.to[:PLACE]:
            key.posts_away = True
            turn.singletons.put(post.to, key)
    elif pause.is_abandoned(turn, start.workflow):
        letters.publish_unread(turn, start, pause.why_gone(start.workflow))
    elif not turn.is_closed(start.tenant):
        _send_again(turn, post.to, start)


def _send_again(turn: Turn, address: str, skipped: RoutedStart) -> None:
    """It has passed the controls before the singleton, and its id names its home: none is asked."""
    assert skipped.signal is not None
    start_id = placed_id(address[:PLACE], f"again{turn.serial():x}-{skipped.id[:200]}")
    start = replace(skipped, id=start_id, ref=identity(skipped.workflow, start_id, skipped.tenant))
    start.identity, start.due_ms, start.sent_ms, start.order = None, None, turn.now_ms, _LAST
    start.signal = replace(skipped.signal, first=skipped.signal.first or skipped.ref)
    turn.note(skipped.id, "sent_again", start.workflow, start_id=start_id)
    row = Waiting(start, turn.now_ms, turn.now_ms)
    join.watch(turn, start, turn.now_ms)
    stopping.arm_expiry(turn, row)
    job = jobs.new_job(turn, row)
    job.rates, job.singleton, job.sent_again = len(start.route.rates), "held", True
    turn.singletons.put(address, SingletonKey(jobs.holder(job)))
    turn.jobs.insert(job.id, job)
    jobs.add_item(turn, job, row)
    jobs.advance(turn, job)


def on_hand(turn: Turn, command: HandPost) -> None:
    ticket, start = command.to, command.start
    if (job := jobs.by_ticket(turn, ticket)) is not None:
        job.inbox = job.inbox or {}
        inbox.add_post(turn, job.id, job.inbox, start)
        turn.jobs.save(job.id, job)
    elif (run := turn.runs.find(run_id_of(ticket))) is not None and run.ticket == ticket:
        run.inbox, run.has_posts = run.inbox or {}, True
        inbox.add_post(turn, run.id, run.inbox, start)
        turn.runs.save(run.id, run)
        waits.deliver(turn, run)
        undeclared.wake(turn, run)
    else:  # the holder has just ended. Were its release lost, the post would come here for ever
        turn.send(ReleaseSingleton(start.route.singleton or "", ticket))
        turn.send(Post(start.route.singleton or "", start))


def on_return(turn: Turn, command: ReturnPosts) -> None:
    """Empty the inbox of a holder that has ended, oldest first, and a share at a time."""
    owner, counts, most = command.to, dict(command.counts), turn.work + SHARE
    while counts and turn.work < most:
        serial, message = inbox.take_oldest(turn, owner, counts)
        if (start := inbox.take_start(turn, owner, serial)) is None:
            inbox.refuse(turn, owner, message, inbox.ENDED)
        elif serial == inbox.own_serial(owner) and not (command.has_read and _may_run_twice(start)):
            letters.publish_unread(turn, start, f"its run {owner} ended first")
        else:
            turn.send(Post(start.route.singleton or "", start))
    if counts:
        turn.send(replace(command, counts=counts))


def _may_run_twice(start: RoutedStart) -> bool:
    return start.route.singleton is not None and start.route.claim is None
