"""Questions and approvals. A run has at most one in force, and the first valid response closes it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bot.core.buttons import action
from bot.core.events import PromptClosed, PromptOpened
from bot.core.inputs import Person
from bot.core.posts import Block, Button, Post, Upload, plain
from bot.core.state import Call, Prompt
from bot.core.text import brief, duration, visible
from bot.core.transaction import Tx

MAX_OPTIONS = 10


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    options: Sequence[str] = ()
    labels: Sequence[str] = ()  # of the options' buttons


@dataclass(frozen=True, slots=True)
class Evidence:
    """What an approver is shown beside the action."""

    warning: str = ""
    grant: str = ""
    changes: str = ""
    diff: str = ""
    whole_diff: Upload | None = None  # if `diff` is only part of it


def pose(tx: Tx, owner: str, context: str, question: Question) -> bool:
    """Asks when it is this question's turn. True once there is nothing more to wait for."""
    prompt = tx.run.prompt_of(owner)
    if prompt and prompt.verdict != "asked again":
        return prompt.closed is not None
    if tx.run.stop or tx.thread.unread(context):
        return True
    if not tx.run.prompt:
        _ask(tx, owner, question)
    return False


def _ask(tx: Tx, owner: str, question: Question) -> None:
    key = tx.next_post_key
    options = "\n".join(f"{number}. {option}" for number, option in enumerate(question.options, 1))
    how = "Choose one, or reply with its number or your own words." if options else "Reply to answer."
    blocks = (Block("markdown", question.text), plain(f"{options}\n{how}".strip()))
    buttons = tuple(
        Button(label, action("choose", f"{key}.{index}", tx.thread.ref)) for index, label in enumerate(question.labels)
    )
    tx.post(Post("question", blocks, buttons, (tx.run.start.requester.id,)))
    tx.emit(PromptOpened(key, "question", owner, tx.now + tx.policy.wait_timeout, tuple(question.options)))


def request_approval(tx: Tx, call: Call, evidence: Evidence) -> None:
    blocks = [plain(f"Approval needed for {call.plan.tool}. {evidence.warning}".strip())]
    blocks.append(Block("verbatim", visible(_spell_out(json.loads(call.plan.arguments or "{}")))))
    if evidence.changes:
        blocks += [plain("This thread has changed:"), Block("verbatim", visible(evidence.changes))]
    if evidence.diff:
        blocks.append(Block("verbatim", visible(evidence.diff)))
    if evidence.whole_diff:
        tx.post(Post("notice", file=evidence.whole_diff))
        blocks.append(plain(f"The whole diff is in {evidence.whole_diff.name}, above."))
    if waiting := tx.thread.entries("followup"):
        said = "\n".join(f"{brief(entry.author.name)}: {entry.text}" for entry in waiting)
        blocks.append(plain(f"Read first. The agent has not seen these follow-ups:\n{said}"))
    expiry = duration(tx.policy.wait_timeout)
    blocks.append(plain(f"{tx.policy.approve_hint} A steer withdraws this, and after {expiry} it is denied."))
    key = tx.next_post_key
    allow = Button(brief(f"Allow {evidence.grant} in this thread", 75), action("allow", key, tx.thread.ref))
    approvers = tx.policy.approvers or (tx.run.start.requester.id,)
    tx.post(Post("approval", tuple(blocks), (allow,) if evidence.grant else (), approvers))
    tx.emit(PromptOpened(key, "approval", call.plan.id, tx.now + tx.policy.wait_timeout, grant=evidence.grant))


def _spell_out(arguments: dict[str, Any]) -> str:
    """Text as it will be used, not JSON-escaped; a value's own lines are indented so that none passes for a key."""
    lines = []
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"{name}: {text}".replace("\n", "\n    "))
    return "\n".join(lines) or "(no arguments)"


def answer(tx: Tx, prompt: Prompt, by: Person, text: str) -> None:
    """`text` is an option's number or label, or the person's own words."""
    typed = _comparable(text)
    options = prompt.opened.options
    by_number = {str(number): option for number, option in enumerate(options, 1)}
    by_label = {_comparable(option): option for option in options}
    chosen = by_label.get(typed) or by_number.get(typed.removeprefix("#")) or text
    tx.emit(PromptClosed(prompt.opened.id, "answered", by, chosen))


def _comparable(text: str) -> str:
    return text.casefold().strip(" \n\"'`“”*.()!").removeprefix("option ")


def approve(tx: Tx, prompt: Prompt, by: Person, *, grant: bool = False) -> bool:
    live = prompt.closed is None and bool(prompt.message_id) and tx.now < prompt.opened.expires_at
    if not live or not tx.policy.may_approve(by, tx.run.start.requester):
        return False
    tx.emit(PromptClosed(prompt.opened.id, "approved", by, granted=grant))
    return True


def deny(tx: Tx, prompt: Prompt, by: Person) -> None:
    if tx.policy.allows(by) or tx.policy.may_approve(by, tx.run.start.requester):
        tx.emit(PromptClosed(prompt.opened.id, "denied", by))


def withdraw(tx: Tx, reason: str) -> None:
    if prompt := tx.run.prompt:
        tx.emit(PromptClosed(prompt.opened.id, "withdrawn", text=reason))


def ask_again(tx: Tx, reason: str) -> None:
    """Voids the approval in force, so that nobody approves without knowing `reason`."""
    prompt = tx.thread.run.prompt if tx.thread.run else None
    if prompt and prompt.opened.kind == "approval":
        tx.emit(PromptClosed(prompt.opened.id, "asked again", text=reason))


def distrust_approval(tx: Tx) -> None:
    """After a gap that could not be caught up, in which someone may have objected."""
    ask_again(tx, "I may have missed replies")


def repeat(tx: Tx) -> None:
    """For a screen that no longer shows the open prompt."""
    if tx.thread.run and (prompt := tx.run.open_prompt):
        tx.emit(PromptClosed(prompt.opened.id, "asked again", text="the session was resumed"))


def expire(tx: Tx) -> None:
    prompt = tx.thread.run.open_prompt if tx.thread.run else None
    if prompt and tx.now >= prompt.opened.expires_at:
        tx.emit(PromptClosed(prompt.opened.id, "expired"))
