"""Questions and approvals. A run has at most one in force, and the first valid response closes it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from bot.core import reports
from bot.core.buttons import MAX_LABEL_CHARS, action, button_labels
from bot.core.events import ApprovalGiven, PromptClosed, PromptOpened
from bot.core.inputs import Person
from bot.core.posts import Block, Button, Post, Upload, notice, plain
from bot.core.state import Call, Prompt
from bot.core.text import brief, duration, spelled_out, visible
from bot.core.transaction import Transaction

MAX_OPTIONS = 10
_ALLOW = "Allow these in this thread"


@dataclass(frozen=True, slots=True)
class Choice:
    """What a question puts to people."""

    question: str
    options: Sequence[str] = ()
    lead: str = ""  # what the model said before it asked


@dataclass(frozen=True, slots=True)
class Evidence:
    """What an approver is shown beside the action."""

    warning: str = ""
    grant: str = ""
    changes: str = ""
    diff: str = ""
    whole_diff: Upload | None = None  # if `diff` is only part of it


def pose(tx: Transaction, owner: str, context: str, choice: Choice) -> bool:
    """Asks when it is this question's turn. True once there is nothing more to wait for."""
    prompt = tx.run.prompt_of(owner)
    if prompt and prompt.verdict != "asked again":
        return prompt.closed is not None
    if tx.run.stop or tx.thread.unread(context):
        return True
    if not tx.run.prompt:
        _ask(tx, owner, choice)
    return False


def _ask(tx: Transaction, owner: str, choice: Choice) -> None:
    key = tx.next_post_key
    opened = PromptOpened(
        key,
        "question",
        owner,
        expires_at=tx.now + tx.policy.wait_timeout,
        options=tuple(choice.options),
        question=choice.question,
        lead=choice.lead,
    )
    numbered = "\n".join(f"{number}. {option}" for number, option in enumerate(choice.options, 1))
    how = "Choose one, or reply with its number or your own words." if numbered else "Reply to answer."
    blocks = (Block("markdown", opened.text), plain(f"{numbered}\n{how}".strip()))
    buttons = tuple(
        Button(label, action("choose", f"{key}.{index}", tx.thread.ref))
        for index, label in enumerate(button_labels(choice.options[:MAX_OPTIONS]))
    )
    tx.post(Post("question", blocks, buttons, mentions=(tx.run.requester.id,)))
    tx.emit(opened)


def request_approval(tx: Transaction, call: Call, evidence: Evidence) -> None:
    heading = f"Approval needed for {call.plan.tool}. {evidence.warning}".strip()
    open_approval(
        tx, [call], heading, _particulars(call, evidence), grant=evidence.grant, attachment=evidence.whole_diff
    )


def open_approval(
    tx: Transaction,
    calls: Sequence[Call],
    heading: str,
    shown: Iterable[Block],
    *,
    grant: str,
    attachment: Upload | None,
) -> None:
    if attachment:
        tx.post(Post("notice", file=attachment))
    key = tx.next_post_key
    blocks = (plain(heading), *shown, *_closing_words(tx))
    buttons = []
    if grant:
        label = f"Allow {grant} in this thread"
        buttons.append(Button(label if len(label) <= MAX_LABEL_CHARS else _ALLOW, action("allow", key, tx.thread.ref)))
    approvers = tx.policy.approvers or (tx.run.requester.id,)
    tx.post(Post("approval", blocks, tuple(buttons), mentions=approvers))
    owner, *others = (call.plan.id for call in calls)
    expires_at = tx.now + tx.policy.wait_timeout
    tx.emit(
        PromptOpened(
            key, "approval", owner, expires_at, grant=grant, question=heading, diff=attachment, others=tuple(others)
        )
    )


def _particulars(call: Call, evidence: Evidence) -> Iterator[Block]:
    yield Block("verbatim", visible(spelled_out(call.arguments)))
    if evidence.changes:
        yield plain("This thread has changed:")
        yield Block("verbatim", visible(evidence.changes))
    if evidence.diff:
        yield Block("verbatim", visible(evidence.diff))
    if evidence.whole_diff:
        yield plain(f"The whole diff is in {evidence.whole_diff.name}, above.")


def _closing_words(tx: Transaction) -> Iterator[Block]:
    if waiting := tx.thread.entries("followup"):
        said = "\n".join(f"{brief(entry.author.name)}: {entry.text}" for entry in waiting)
        yield plain(f"Read first. The agent has not seen these follow-ups:\n{said}")
    if tx.policy.rules.approvals > 1:
        yield plain(f"{tx.policy.rules.approvals} different people must approve. {_who_must(tx)}".strip())
    expiry = duration(tx.policy.wait_timeout)
    yield plain(f"{tx.policy.approve_hint} A steer withdraws this, and after {expiry} it is denied.")


def answer(tx: Transaction, prompt: Prompt, by: Person, text: str) -> None:
    """`text` is an option's number or label, or the person's own words."""
    choose(tx, prompt, by, option_named(prompt, text) or text)


def option_named(prompt: Prompt, text: str) -> str | None:
    typed = _comparable(text)
    by_number = {str(number): option for number, option in enumerate(prompt.opened.options, 1)}
    by_label = {_comparable(option): option for option in prompt.opened.options}
    return by_label.get(typed) or by_number.get(typed.removeprefix("#"))


def choose(tx: Transaction, prompt: Prompt, by: Person, chosen: str) -> None:
    tx.emit(PromptClosed(prompt.id, "answered", by, chosen))


def _comparable(text: str) -> str:
    return text.casefold().strip(" \n\"'`“”*.()!").removeprefix("option ")


def approve(tx: Transaction, prompt: Prompt, by: Person, *, grant: bool = False) -> bool:
    """Whether it counts. A grant needs as many people as an approval does."""
    is_answerable = prompt is tx.thread.answerable_prompt and tx.now < prompt.opened.expires_at
    if not is_answerable or not tx.policy.may_approve(by, tx.run.requester):
        return False
    earlier = prompt.approvals.get(by.id)
    given = ApprovalGiven(prompt.id, by, granted=grant or bool(earlier and earlier.granted))
    approvals = (prompt.approvals | {by.id: given}).values()
    missing = tx.policy.approvals_missing([each.by for each in approvals], tx.run.requester)
    if not missing:
        granting = [each.by for each in approvals if each.granted]
        is_granted = not tx.policy.approvals_missing(granting, tx.run.requester)
        tx.emit(PromptClosed(prompt.id, "approved", by, granted=is_granted))
    elif earlier is None:
        tx.emit(given)
        tx.post(notice(f"{brief(by.name, 30)} approved, and {missing} more must. {_who_must(tx)}".strip()))
    elif given.granted != earlier.granted:
        tx.emit(given)
    return True


def _who_must(tx: Transaction) -> str:
    return "" if tx.policy.approvers else reports.who_may_approve(tx.thread, tx.policy)


def deny(tx: Transaction, prompt: Prompt, by: Person) -> bool:
    """Anyone who may steer or approve may deny, until the action starts."""
    if not tx.policy.allows(by) and not tx.policy.may_approve(by, tx.run.requester):
        return False
    tx.emit(PromptClosed(prompt.id, "denied", by))
    return True


def withdraw(tx: Transaction, reason: str) -> None:
    if prompt := tx.run.prompt:
        tx.emit(PromptClosed(prompt.id, "withdrawn", text=reason))


def ask_again(tx: Transaction, reason: str) -> None:
    """Voids the approval in force, so that nobody approves without knowing `reason`."""
    prompt = tx.thread.run.prompt if tx.thread.run else None
    if prompt and prompt.opened.kind == "approval":
        tx.emit(PromptClosed(prompt.id, "asked again", text=reason))


def deny_unseen(tx: Transaction) -> None:
    """For an approval whose diff cannot be posted. Asking again would only meet the same refusal."""
    if prompt := tx.run.prompt:
        tx.emit(PromptClosed(prompt.id, "denied", text="its diff could not be shown, so nobody could approve it"))


def distrust_approval(tx: Transaction) -> None:
    """After a gap that could not be caught up, in which someone may have objected."""
    ask_again(tx, "I may have missed replies")


def repeat(tx: Transaction) -> None:
    """For a screen that no longer shows the open prompt."""
    if prompt := tx.thread.open_prompt:
        tx.emit(PromptClosed(prompt.id, "asked again", text="the session was resumed"))


def expire(tx: Transaction) -> None:
    prompt = tx.thread.open_prompt
    if prompt and tx.now >= prompt.opened.expires_at:
        tx.emit(PromptClosed(prompt.id, "expired"))
