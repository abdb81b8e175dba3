"""`status all`: the live runs of every channel, for one person's eyes."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.core import reports
from bot.core.buttons import action
from bot.core.commands import Command
from bot.core.inputs import Person, ThreadRef
from bot.core.policy import Policy
from bot.core.posts import Block, Button, Post, notice, plain
from bot.core.state import Thread
from bot.core.text import brief, count, dollars, duration

MOST_LISTED = 40  # as many as fit one private reply


@dataclass(frozen=True, slots=True)
class Listed:
    thread: Thread
    link: str


def is_asked_by(command: Command) -> bool:
    return command.name == "status" and "all" in command.text.lower()


def offer(ref: ThreadRef) -> Post:
    """Only a click can be answered privately everywhere."""
    return notice("Only you will see the list.", Button("Show all runs", action("list", "", ref)))


def may_list(person: Person, policy: Policy) -> bool:
    return policy.allows(person) or policy.names_as_approver(person)


def awaits(person: Person, thread: Thread, policy: Policy) -> bool:
    """Whether the open approval is one that they can give, and have not."""
    prompt = thread.open_prompt
    if prompt is None or prompt.opened.kind != "approval" or person.id in prompt.approvals:
        return False
    return policy.in_channel(thread.ref.channel).may_approve(person, thread.live_run.requester)


def report(person: Person, runs: Sequence[Listed], policy: Policy, *, now: float, unchecked: int) -> Post:
    """`unchecked` is how many more there are in places of which the platform has not said who may read them."""
    by_age = sorted(runs, key=lambda each: each.thread.live_run.started_at)
    theirs = [each for each in by_age if awaits(person, each.thread, policy)]
    others = [each for each in by_age if not awaits(person, each.thread, policy)]
    blocks = []
    room = MOST_LISTED
    for title, group in (("Waiting for your approval", theirs), ("Other runs" if theirs else "Runs", others)):
        if group:
            lines = [line for each in group[:room] for line in _lines(each, now)]
            lines += [f"… and {len(group) - room} more"] if len(group) > room else []
            blocks.append(Block("linked", "\n".join([f"{title} ({len(group)}):", *lines])))
            room = max(0, room - len(group))
    if not blocks:
        blocks.append(plain("Nothing that you may see is running."))
    if unchecked:
        blocks.append(plain(f"I could not check in time whether you may see {count(unchecked, 'run')}. Ask again."))
    return Post("notice", tuple(blocks))


def _lines(listed: Listed, now: float) -> list[str]:
    run = listed.thread.live_run
    facts = [reports.state_of(run), duration(now - run.started_at), dollars(run.cost, run.unpriced)]
    line = f"• {' · '.join(facts)} · {brief(reports.purpose(listed.thread, run), 70)}"
    return [line, listed.link] if listed.link else [line]
