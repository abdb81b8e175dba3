"""The built-in jobs: doing a task, and undoing one."""

from functools import partial

from bot.core.events import RunPrepared
from bot.core.firings import NOTHING_TAG
from bot.core.rules import undo as undo_rules
from bot.core.rules.endings import Ending
from bot.core.spec import UndoJob
from bot.core.state import MAIN
from bot.core.tags import closing_tag
from bot.run.context import RunContext
from bot.run.output_file import save_result
from bot.run.reading import read_earlier_messages
from bot.run.steps import Driver, drive_past_questions
from bot.run.system_prompt import system_prompt
from bot.run.tool_loading import load_tools

_WORKSPACE_TOOLS = {"shell", "read_file", "write_file", "edit_file", "list_files", "search_files"}
_CUT_OFF = "That reply was cut off at the output limit (STEERBOT_MAX_OUTPUT_TOKENS). Reply “continue” for the rest."


async def task(context: RunContext, driver: Driver) -> Ending:
    await prepare(context)
    answer = await drive_past_questions(context, driver)
    tag = closing_tag(answer)
    if tag and tag.name == "BLOCKED":
        return Ending("blocked", tag.before, tag.reason)
    if tag and tag.name == NOTHING_TAG:
        if not context.state.is_placed and not context.state.needs_place:
            return Ending("completed")
        answer = tag.before
    if not answer:
        return Ending("completed", reason="Finished, with nothing to report.")
    if failure := await save_result(context, answer):
        return Ending("failed", answer, failure)
    return Ending("completed", answer, _CUT_OFF if context.state.contexts[MAIN].cut_off else "")


async def prepare(context: RunContext) -> None:
    """All that comes before a run's first step."""
    async with context.stoppable():
        with context.doing("preparing the workspace" if context.workspace.spec.project else ""):
            await context.workspace.prepare()
        await load_tools(context)
        await read_earlier_messages(context)
        if not context.run.model:
            await _store_system_prompt(context)


async def _store_system_prompt(context: RunContext) -> None:
    """So that neither a steer nor a restart changes it during a run."""
    has_files = bool(context.tools.keys() & _WORKSPACE_TOOLS)
    services = context.profile.services
    descriptions = (context.workspace.describe(), services.describe() if services else "") if has_files else ()
    system = system_prompt(
        opening=context.profile.opening,
        workspace="\n".join(filter(None, descriptions)),
        instructions=context.profile.instructions,
        channel_notes=await context.chat.channel_notes(),
        project_notes=await context.workspace.instructions(),
        skills=await context.workspace.skills() if has_files else (),
    )
    await context.record(RunPrepared(context.profile.model.name, None if system == context.state.system else system))


async def undo(context: RunContext, job: UndoJob) -> Ending:
    await context.losses.tell(MAIN)
    if not any(point.run == job.run for point in context.state.undo_points):  # it went with the files
        return Ending("completed", reason="There is nothing left to undo.")
    async with context.stoppable():  # the workspace may have to wait for a pod, and a restore is not cut short
        await context.workspace.has_checkpoint(job.run)
    restored = await context.workspace.restore(job.run, backup=context.run.id)
    if restored.changed:
        rule = partial(undo_rules.finish, run=job.run, restored=restored)
    else:
        rule = partial(undo_rules.skip, run=job.run, left=restored.left)
    return Ending("completed", reason=await context.commit(rule))
