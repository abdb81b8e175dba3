"""The step loop, which the built-in agent and external ones share, and what their DECIDE and BLOCKED tags do."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Protocol

from bot.core.drift import stuck_on
from bot.core.events import CallPlanned
from bot.core.rules.prompts import Choice
from bot.core.state import MAIN, Call
from bot.core.tags import Tag, closing_tag, question_and_options
from bot.core.text import brief
from bot.run.context import RunContext
from bot.run.questions import ask_and_tell
from bot.store.thread import Interrupted

TRY_AGAIN = ("Try again",)
LEFT_TO_MAIN = "I stopped, since the workspace lost files. Some of my changes may be gone."


class Driver(Protocol):
    """Who does the thinking. Each method may be called again from the journal at any point."""

    async def step(self, context: RunContext, name: str) -> None:
        """Reads the inbox into the history that has this name, and adds the reply, unless a steer cuts it."""

    async def complete(self, context: RunContext, call: CallPlanned) -> None:
        """Gives a planned call its result."""


async def drive(context: RunContext, driver: Driver, name: str = MAIN) -> str:
    """Works on the history that has this name until it has an answer."""
    while True:
        if context.run.pause:
            await context.take_turn()
        await _fetch_steers(context)
        await context.writes.store_reads()
        context.check_stop()
        now = context.state.contexts[name]
        has_unread = bool(context.state.unread(name))
        if context.writes.must_wait(is_finishing=name == MAIN and now.answer is not None):
            await context.wait()
        elif call := now.next_call:
            await driver.complete(context, call.plan)
        elif context.writes.has_news:
            await context.writes.report(name)
        elif await context.losses.tell(name):
            if name != MAIN:
                return LEFT_TO_MAIN
        elif now.answer is not None:
            return now.answer
        elif not has_unread and (call := stuck_on(now)):
            await ask_and_tell(context, name, _how_to_go_on(call))
        elif not has_unread and not now.owes_reply:
            return ""  # the task was deleted before it was read
        else:
            if name == MAIN:  # workers share their run's slot
                context.offer_slot()
            await context.take_turn()
            await context.check_budget()
            await driver.step(context, name)


async def drive_past_questions(
    context: RunContext, driver: Driver, *, asked: Collection[str] = ("DECIDE",), tidy: Callable[[str], str] = str
) -> str:
    """As `drive`, but an answer that ends on one of the `asked` tags is put to people, and the work goes on."""
    while True:
        answer = tidy(await drive(context, driver))
        tag = closing_tag(answer)
        if tag is None or tag.name not in asked:
            return answer
        await ask_and_tell(context, MAIN, _choice_in(tag))


def _choice_in(tag: Tag) -> Choice:
    if tag.name == "BLOCKED":
        return Choice(f"Blocked: {tag.reason}", TRY_AGAIN, lead=tag.before)
    question, options = question_and_options(tag.payload)
    return Choice(question, options, lead=tag.before)


def _how_to_go_on(repeated: Call) -> Choice:
    question = f"I keep repeating `{brief(repeated.title)}` with the same result. How should I go on?"
    return Choice(question, ("Try another way", "Keep going"))


async def _fetch_steers(context: RunContext) -> None:
    if fetch := context.profile.fetch_steers:
        with suppress(Interrupted):
            async with context.stoppable():
                await fetch()
