"""Clicks and reactions. Each is bound to the run or prompt that it was made on, and does nothing once that is over."""

from bot.core import reports
from bot.core.buttons import Action
from bot.core.events import MessageMoved, PromptClosed, SteerRaised, StopRequested
from bot.core.inputs import Click, Reaction
from bot.core.posts import APPROVING, DENYING, Emoji, notice
from bot.core.priority import SteeringPriority
from bot.core.rules import prompts, runs
from bot.core.state import Entry, Thread
from bot.core.text import brief, count
from bot.core.transaction import Tx


def react(tx: Tx, reaction: Reaction) -> None:
    run, by = tx.thread.run, reaction.author
    if run is None:
        return
    if reaction.emoji == Emoji.STOP and tx.policy.allows(by):
        runs.request_stop(tx, StopRequested(by, reaction.at))
    elif (prompt := run.prompt) and prompt.opened.kind == "approval" and reaction.message_id in prompt.pages:
        if reaction.emoji in APPROVING:
            prompts.approve(tx, prompt, by)
        elif reaction.emoji in DENYING:
            prompts.deny(tx, prompt, by)


def click(tx: Tx, action: Action, click: Click) -> str:
    """Returns what the person should be told privately, if anything."""
    thread, run, by = tx.thread, tx.thread.run, click.author
    prompt = run.open_prompt if run else None
    prompt_id, _, option = action.target.partition(".")
    if action.verb == "allow" and prompt and prompt.opened.id == prompt_id:
        return "" if prompts.approve(tx, prompt, by, grant=True) else "Only an approver can allow this."
    if not tx.policy.allows(by):
        return reports.not_allowed(by)
    # These buttons act only on what their notice listed, whose latest message was sent at the target's time.
    listed_until = float(action.target) if action.verb in ("run", "discard") else 0
    parked = [entry for entry in thread.entries("parked") if entry.at <= listed_until]
    shown = thread.cards.get(action.target)  # in a loop, the last iteration's card may still be up
    match action.verb:
        case "stop" if run and shown and shown.start.requested_at == run.start.requested_at:
            runs.request_stop(tx, StopRequested(by, max(click.at, run.start.requested_at)))
        case "interrupt" if run and run.id == action.target and (waiting := waiting_steers(thread)):
            tx.emit(SteerRaised(waiting[-1].id, by))
        case "choose" if prompt and prompt.opened.id == prompt_id:
            tx.emit(PromptClosed(prompt_id, "answered", by, prompt.opened.options[int(option)]))
        case "continue" if not run and thread.last_run and thread.last_run.id == action.target:
            runs.carry_on(tx, thread.last_run, by, click.at)
        case "run" if parked:
            runs.run_parked(tx, parked, by, click.at)
        case "discard" if parked:
            for entry in parked:
                tx.emit(MessageMoved(entry.id, "withdrawn"))
            tx.post(notice(f"{brief(by.name)} discarded {count(len(parked), 'parked message')}."))
        case _:
            return "That button no longer applies: it has been used, or its run has moved on."
    return ""


def waiting_steers(thread: Thread) -> list[Entry]:
    """Steers that a running tool keeps waiting, and that could kill it. An approved action always finishes."""
    waiting = {
        entry.id: entry
        for call in thread.unfinished_calls()
        if call.acting and not call.prompt
        for entry in thread.unread(call.plan.context)
        if entry.fate == "steer" and entry.priority < SteeringPriority.INTERRUPT
    }
    return list(waiting.values())
