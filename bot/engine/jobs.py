"""The built-in jobs: doing a task, and undoing one."""

from bot.core.effects import rule_for
from bot.core.events import Checkpointed, RunPrepared, Told
from bot.core.rules.commands import skip_undo
from bot.core.rules.runs import Ending
from bot.core.state import MAIN
from bot.core.tags import closing_tag, question_and_options
from bot.engine import steps
from bot.engine.questions import ask_and_tell
from bot.engine.reading import read_earlier_messages
from bot.engine.session import Session
from bot.engine.system_prompt import system_prompt

_WORKSPACE_TOOLS = {"shell", "read_file", "write_file", "edit_file", "list_files", "search_files"}
_CUT_OFF = "That reply was cut off at the output limit (STEERBOT_MAX_OUTPUT_TOKENS). Reply “continue” for the rest."


async def task(session: Session) -> Ending:
    await prepare(session)
    while True:
        answer = await (session.profile.driver or steps.drive)(session)
        tag = closing_tag(answer)
        if tag and tag.name == "DECIDE":
            question, options = question_and_options(tag.payload)
            await ask_and_tell(session, MAIN, f"{tag.before}\n\n{question}".strip(), options)
        elif tag and tag.name == "BLOCKED":
            return Ending("blocked", tag.before, tag.payload or "the agent gave no reason.")
        elif answer:
            return Ending("completed", answer, _CUT_OFF if session.state.contexts[MAIN].cut_off else "")
        else:
            return Ending("completed", reason="Finished, with nothing to report.")


async def prepare(session: Session) -> None:
    """The system prompt is stored, so that neither a steer nor a restart changes it during a run."""
    profile, workspace = session.profile, session.workspace
    async with session.unless():
        with session.doing("preparing the workspace" if profile.workspace.project else ""):
            await workspace.prepare()
        offered = await profile.tools()
        session.tools = {tool.name: tool for tool in offered if rule_for(tool.name, profile.rules) != "forbid"}
        await read_earlier_messages(session)
        if not session.run.model:
            memories = (await session.link.channel_journal(session.state.ref.channel)).state.memories
            place = workspace.describe() if session.tools.keys() & _WORKSPACE_TOOLS else ""
            notes = await workspace.instructions()
            system = session.engine.clean(system_prompt(place, profile.instructions, notes, memories, profile.role))
            await session.record(RunPrepared(profile.model.name, None if system == session.state.system else system))


async def undo(session: Session) -> Ending:
    """An undo is a run with a checkpoint of its own, so undoing it brings back what it replaced."""
    arguments = session.run.start.arguments
    if not await session.workspace.restore(arguments["run"], backup=session.run.id):
        reason = await session.commit(lambda tx: skip_undo(tx, arguments["run"]))
        return Ending("completed", reason=reason + arguments["lasting"])
    await session.record(Checkpointed(), Told(MAIN, "[A person restored the workspace to before the last run.]"))
    done = "The files are as they were before the last run. !undo again brings back what this replaced."
    return Ending("completed", reason=done + arguments["lasting"])


JOBS = {"task": task, "undo": undo}
