"""Saves the result of a roles file's task, where that file asks for it."""

from bot.core.rules import sequences
from bot.run.context import RunContext
from bot.workspace.base import WorkspaceError


async def save_result(context: RunContext, answer: str) -> str:
    """With the answers that came before it, since a follow-up's joins its task's. Returns why it failed, if so."""
    sequence = context.state.sequence
    task = sequences.task_of(context.state, context.run)
    if not sequence or not task or not task.output_file:
        return ""
    text = context.mask("\n\n".join((*sequence.answers, answer)))
    try:
        async with context.stoppable():
            await context.checkpoint()
        await context.workspace.write(task.output_file, f"{text}\n".encode(errors="replace"))
    except WorkspaceError as error:
        return f"The answer could not be saved as {task.output_file}. {error}"
    return ""
