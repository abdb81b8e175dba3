"""Asks a question and waits. Asking again for the same owner, as after a restart, finds the same prompt."""

from bot.core import briefing
from bot.core.events import Told
from bot.core.rules import prompts
from bot.core.rules.endings import Ending
from bot.core.rules.prompts import Choice
from bot.core.state import Prompt
from bot.core.text import brief, duration
from bot.run.context import RunContext, RunOver


async def ask(context: RunContext, owner: str, name: str, choice: Choice) -> Prompt | None:
    """The closed prompt, or None if a steer came for the history `name` before it could be asked."""
    while not await context.commit(lambda tx: prompts.pose(tx, owner, name, choice)):
        await context.wait()
    context.check_stop()
    prompt = context.run.prompt_of(owner)
    if prompt and prompt.verdict == "expired":
        waited = duration(context.policy.wait_timeout)
        reason = f"nobody answered “{brief(choice.question)}” in {waited}. Reply to carry on."
        raise RunOver(Ending("blocked", reason=reason))
    return prompt


async def ask_and_tell(context: RunContext, name: str, choice: Choice) -> None:
    """For a question that is no tool call: the answer reaches the model as a user message."""
    owner = f"{name}@{context.state.contexts[name].steps}"
    prompt = await ask(context, owner, name, choice)
    await context.record(Told(name, briefing.exchange(choice.question, prompt)))
