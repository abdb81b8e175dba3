"""Asks a question and waits. Asking again for the same owner, as after a restart, finds the same prompt."""

from collections.abc import Sequence

from bot.chat.pages import button_labels
from bot.core import briefing
from bot.core.events import Told
from bot.core.rules import prompts
from bot.core.rules.prompts import MAX_OPTIONS, Question
from bot.core.rules.runs import Ending
from bot.core.state import Prompt
from bot.core.text import brief, duration
from bot.engine.session import RunOver, Session


async def ask(session: Session, owner: str, context: str, text: str, options: Sequence[str]) -> Prompt | None:
    """The closed prompt, or None if a steer came before it could be asked."""
    options = [session.engine.clean(option) for option in options]
    question = Question(text, options, button_labels(options[:MAX_OPTIONS]))
    while not await session.commit(lambda tx: prompts.pose(tx, owner, context, question)):
        await session.wait()
    session.check_stop()
    prompt = session.run.prompt_of(owner)
    if prompt and prompt.verdict == "expired":
        waited = duration(session.thread.policy.wait_timeout)
        raise RunOver(Ending("blocked", reason=f"nobody answered “{brief(text)}” in {waited}. Reply to carry on."))
    return prompt


async def ask_and_tell(session: Session, context: str, text: str, options: Sequence[str]) -> None:
    """For a question that is no tool call: the answer reaches the model as a user message."""
    prompt = await ask(session, f"{context}@{session.state.contexts[context].steps}", context, text, options)
    await session.record(Told(context, briefing.exchange(text, prompt)))
