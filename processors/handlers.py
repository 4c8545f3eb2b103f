"""Which processor handles which command."""

from collections.abc import Callable
from typing import Any

from tidegate.processors import (
    deferrals,
    deploys,
    failures,
    housekeeping,
    limit_names,
    schedules,
    step_limit_identity,
)
from tidegate.processors.controls import identity, lobby, rate_limit, singleton
from tidegate.processors.events import cancel_on, join
from tidegate.processors.history import bundles
from tidegate.processors.permits import buckets, stale_costs
from tidegate.processors.requests import (
    deferred,
    describe,
    erase,
    gather,
    replies,
    targets,
    watches,
)
from tidegate.processors.requests import schedules as schedule_requests
from tidegate.processors.runs import (
    dispatch,
    endings,
    repairs,
    reports,
    stalls,
    step_permits,
    waits,
    waking,
    workers,
)
from tidegate.processors.starts import jobs, posts, route, stopping, stranded
from tidegate.processors.tickets import parse_step_ticket
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c


def _on_fire_deadlines(turn: Turn, fire: c.FireDeadlines) -> None:
    for command in housekeeping.take_deadlines(turn, fire):
        turn.charge()
        # One of this partition is handled at once, or a heartbeat could slip in and be overruled.
        if not turn.owns(command.to):
            turn.send(command)
        elif turn.guard is None:
            HANDLERS[type(command)](turn, command)
        else:
            turn.guard(turn, command)


def _on_permit_answer(turn: Turn, answer: c.PermitGranted | c.PermitQueued) -> None:
    if (job := jobs.by_ticket(turn, answer.to)) is not None:
        jobs.on_permit_answer(turn, job, answer)
    elif parse_step_ticket(answer.to) is not None:
        waking.on_step_answer(turn, answer)
    else:
        waking.on_slot_answer(turn, answer)


def _on_offer(turn: Turn, offer: c.Offer) -> None:
    (cancel_on.on_offer if offer.wait is None else waits.on_offer)(turn, offer)


HANDLERS: dict[type[c.Command], Callable[[Turn, Any], None]] = {
    c.Declare: deploys.on_declare,
    c.NameLimits: deploys.on_name_limits,
    c.Sweep: deploys.on_sweep,
    c.Defer: deferrals.on_defer,
    c.Undefer: deferrals.on_undefer,
    c.FireDeadlines: _on_fire_deadlines,
    c.Forget: housekeeping.on_forget,
    c.Relay: join.on_relay,
    # Starts.
    c.Arrive: route.on_arrive,
    c.NoteRejection: identity.on_rejection,
    c.ClaimId: identity.on_claim_id,
    c.IdClaimed: route.on_id_claimed,
    c.ReleaseId: identity.on_release_id,
    c.OpenGate: route.on_open_gate,
    c.DelayOver: route.on_delay_over,
    c.StartExpired: stopping.on_expired,
    c.Revalidated: stopping.on_revalidated,
    c.Strand: stranded.on_strand,
    # Controls.
    c.BurstDue: route.on_burst_due,
    c.BatchDue: route.on_batch_due,
    c.Claim: identity.on_claim,
    c.Claimed: route.on_claimed,
    c.AwaitClaim: identity.on_await_claim,
    c.MayClaim: route.on_may_claim,
    c.ReleaseClaim: identity.on_release_claim,
    c.CheckRate: rate_limit.on_check,
    c.RateChecked: jobs.on_rate_checked,
    c.RefundRate: rate_limit.on_refund,
    c.PruneRate: rate_limit.on_prune,
    c.ReserveSingleton: lobby.on_reserve,
    c.TakeSingleton: singleton.on_take,
    c.ServeLobby: singleton.on_serve_lobby,
    c.SingletonTaken: jobs.on_singleton_taken,
    c.SingletonRefused: jobs.on_singleton_refused,
    c.Evict: stopping.on_evict,
    c.Post: posts.on_post,
    c.HandPost: posts.on_hand,
    c.ReturnPosts: posts.on_return,
    c.ReleaseSingleton: singleton.on_release,
    c.RenameHolder: singleton.on_rename,
    c.AskPermit: buckets.on_ask,
    c.PermitGranted: _on_permit_answer,
    c.PermitQueued: _on_permit_answer,
    c.PermitRefused: jobs.on_permit_refused,
    c.LendPermit: buckets.on_lend,
    c.ReturnPermit: buckets.on_return,
    c.SettlePermit: buckets.on_settle,
    c.HoldBucket: buckets.on_hold,
    c.ServeBucket: buckets.on_serve,
    c.ReviewCosts: stale_costs.on_review,
    c.DoubtCost: step_permits.on_doubt_cost,
    c.NameStepLimits: step_limit_identity.on_name,
    c.StepLimitsNamed: step_permits.on_named,
    c.KnowStepLimits: step_limit_identity.on_known,
    c.DrainHeld: jobs.on_drain_held,
    # Events.
    c.Publish: join.on_publish,
    c.Subscribe: join.on_subscribe,
    c.Subscribed: route.on_answered,
    c.Unsubscribe: join.on_unsubscribe,
    c.FanOut: join.on_fan_out,
    c.OfferMore: join.on_offer_more,
    c.Offer: _on_offer,
    c.Matched: cancel_on.on_matched,
    # Requests.
    c.Request: targets.on_request,
    c.Withdraw: deferred.on_withdraw,
    c.Open: targets.on_open,
    c.Answer: replies.on_answer,
    c.GiveUpOnStart: targets.on_give_up,
    c.MessageChecked: targets.on_message_checked,
    c.DescribeBucket: describe.on_describe_bucket,
    c.DescribeChildren: describe.on_describe_children,
    c.LookAgain: watches.on_look_again,
    c.Gather: gather.on_gather,
    c.Gathered: gather.on_gathered,
    c.Regather: gather.on_regather,
    c.OverrideOver: gather.on_override_over,
    c.NoteStepLimit: limit_names.on_note,
    c.EraseRound: erase.on_round,
    c.Erase: erase.on_erase,
    c.Erased: erase.on_erased,
    c.Nudge: erase.on_nudge,
    # Runs.
    c.Record: reports.on_record,
    c.Await: reports.on_await,
    c.Intend: reports.on_intend,
    c.Doubt: reports.on_doubt,
    c.Linger: reports.on_linger,
    c.ThreadEnded: step_permits.on_thread_ended,
    c.Begin: reports.on_begin,
    c.Settle: reports.on_settle,
    c.Hold: reports.on_hold,
    c.ProgressMade: reports.on_progress,
    c.Forgo: reports.on_forgo,
    c.Suspend: reports.on_suspend,
    c.Release: reports.on_release,
    c.Undoing: reports.on_undoing,
    c.Finish: reports.on_finish,
    c.Read: reports.on_read,
    c.Race: reports.on_race,
    c.Continue: reports.on_continue,
    c.Diverged: reports.on_diverged,
    c.ArgumentChanged: reports.on_argument_changed,
    c.WorkerUp: workers.on_up,
    c.WorkerLeaving: workers.on_leaving,
    c.WorkerGone: workers.on_gone,
    c.HasRoom: workers.on_room,
    c.Dispatch: dispatch.serve,
    c.FindStalls: stalls.on_find,
    c.WaitStalled: stalls.on_wait_stalled,
    c.RetimeWaits: stalls.on_retime,
    c.PutAway: bundles.on_put_away,
    c.RunDeadline: repairs.on_deadline,
    c.WaitOver: waits.on_wait_over,
    c.ChildRouted: waits.on_child_routed,
    c.TellEnding: endings.on_tell,
    c.ChildEnded: waits.on_child_ended,
    # Schedules and failure reports.
    c.SlotDue: schedules.on_due,
    c.ChangeSchedule: schedule_requests.on_change,
    c.SlotRestarted: schedules.on_slot_restarted,
    c.SlotRouted: schedules.on_slot_routed,
    c.SlotEnded: schedules.on_slot_ended,
    c.Resend: failures.on_resend,
}
