"""Clicks and reactions. Each is bound to the run or prompt that it was made on, and does nothing once that is over."""

from bot.core import reports
from bot.core.buttons import Action
from bot.core.events import SteerRaised, StopRequested
from bot.core.inputs import Click, Message, Reaction
from bot.core.posts import APPROVING, DENYING, Emoji
from bot.core.priority import SteeringPriority
from bot.core.rules import details, inbox, parking, pausing, prompts, runs, withholding
from bot.core.state import Entry, Prompt, Thread
from bot.core.transaction import Transaction

_STALE = "That button no longer applies: it has been used, or its run has moved on."


def react(tx: Transaction, reaction: Reaction) -> None:
    run = tx.thread.run
    if run is None:
        if reaction.emoji == Emoji.STOP and tx.policy.allows(reaction.author):
            withholding.withhold(tx, reaction.at)
    elif reaction.emoji == Emoji.STOP:
        _react_stop(tx, reaction)
    elif run.prompt and run.prompt.opened.kind == "approval" and reaction.message_id in run.prompt.pages:
        _react_to_approval(tx, run.prompt, reaction)


def _react_stop(tx: Transaction, reaction: Reaction) -> None:
    if tx.policy.allows(reaction.author):
        runs.request_stop(tx, StopRequested(reaction.author, reaction.at))
    else:
        _tell_not_allowed(tx, reaction)


def _react_to_approval(tx: Transaction, prompt: Prompt, reaction: Reaction) -> None:
    by = reaction.author
    if reaction.emoji in DENYING:
        if not prompts.deny(tx, prompt, by):
            _tell_not_allowed(tx, reaction)
    elif reaction.emoji in APPROVING and prompt.closed is None:
        if tx.policy.may_approve(by, tx.run.requester):
            prompts.approve(tx, prompt, by)
        else:
            text = f"Your {reaction.emoji} did not approve that. {reports.who_may_approve(tx.thread, tx.policy)}"
            tx.whisper_once(by, text, about=reaction.message_id, topic=prompt.id)


def _tell_not_allowed(tx: Transaction, reaction: Reaction) -> None:
    text = f"Your {reaction.emoji} did nothing. {reports.not_allowed(reaction.author, tx.policy)}"
    tx.whisper_once(reaction.author, text, about=reaction.message_id, topic="not allowed")


def hear_approver(tx: Transaction, message: Message) -> None:
    """One who is not on the allow list cannot steer, but their reply may be an objection to the open request."""
    prompt = tx.thread.open_prompt
    if prompt and prompt.opened.kind == "approval":
        text = f"You are an approver but not on the allow list, so your reply changes nothing. {tx.policy.approve_hint}"
        tx.whisper_once(message.author, text, about=message.id, topic=prompt.id)


def click(tx: Transaction, action: Action, click: Click) -> str:
    """Returns what the person should be told privately, if anything."""
    prompt = tx.thread.open_prompt
    if action.verb == "allow" and prompt and prompt.id == action.target:
        if not tx.policy.may_approve(click.author, tx.run.requester):
            return f"Only an approver can allow this. {reports.who_may_approve(tx.thread, tx.policy)}"
        return "" if prompts.approve(tx, prompt, click.author, grant=True) else _STALE
    is_approver_looking = action.verb == "details" and tx.policy.names_as_approver(click.author)
    if not tx.policy.allows(click.author) and not is_approver_looking:
        return reports.not_allowed(click.author, tx.policy)
    if action.verb == "details":
        return details.request(tx, click.author, action.target)
    if action.verb in ("run", "discard"):
        applied = _click_on_parked(tx, action, click)
    elif action.verb == "send":
        applied = withholding.release(tx)
    elif tx.thread.run:
        applied = _click_on_live_run(tx, action, click)
    else:
        applied = _click_on_last_run(tx, action, click)
    return "" if applied else _STALE


def _click_on_live_run(tx: Transaction, action: Action, click: Click) -> bool:
    run = tx.run
    prompt = run.open_prompt
    prompt_id, _, option = action.target.partition(".")
    card = tx.thread.cards.get(action.target)  # in a loop, the last iteration's card may still be up
    match action.verb:
        case "stop" if card and card.start.requested_at == run.start.requested_at:
            runs.stop_live_run(tx, click.author, click.at)
        case "pause" if card and card.start.requested_at == run.start.requested_at and pausing.can_pause(run):
            pausing.pause(tx, click.author, max(click.at, run.start.requested_at, run.resumed_at))
        case "resume" if run.pause and action.target == pausing.latest_of(run):
            pausing.resume(tx, click.author, max(click.at, run.pause.at))
        case "interrupt" if run.id == action.target and waiting_steers(tx.thread):
            tx.emit(SteerRaised(waiting_steers(tx.thread)[-1].id, click.author))
        case "steer" if run.id == action.target and not run.stop and inbox.capped(tx.thread):
            inbox.steer_past_cap(tx, click.author)
        case "choose" if prompt and prompt.id == prompt_id:
            prompts.choose(tx, prompt, click.author, prompt.opened.options[int(option)])
        case _:
            return False
    return True


def _click_on_last_run(tx: Transaction, action: Action, click: Click) -> bool:
    last = tx.thread.last_run
    if last is None or last.id != action.target:
        return False
    if action.verb != "continue":
        return action.verb == "stop" and withholding.withhold(tx, click.at)
    runs.carry_on(tx, last, click.author, click.at)
    return True


def _click_on_parked(tx: Transaction, action: Action, click: Click) -> bool:
    listed_until = float(action.target)
    parked = [entry for entry in tx.thread.entries("parked") if entry.at <= listed_until]
    if not parked:
        return False
    if action.verb == "run":
        parking.run_parked(tx, parked, click.author, click.at)
    else:
        parking.discard(tx, parked, click.author)
    return True


def waiting_steers(thread: Thread) -> list[Entry]:
    """Steers that a running tool keeps waiting, and that could kill it. An approved action always finishes."""
    waiting = {
        entry.id: entry
        for call in thread.acting_calls()
        if not call.prompt
        for entry in thread.unread(call.plan.context)
        if entry.fate == "steer" and entry.priority < SteeringPriority.INTERRUPT
    }
    return list(waiting.values())
