"""What an iteration leaves behind: its transcript, a log entry and a commit. Repeating any of it does no harm."""

import re
import shlex
from collections.abc import Sequence
from datetime import datetime

from bot.core.spec import LoopJob
from bot.core.state import MAIN, Thread
from bot.core.text import brief, text_of
from bot.loop.project import HISTORY, Project
from bot.loop.tasks import Task
from bot.run.context import RunContext

_ANSI = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))?")


async def save_history(project: Project, thread: Thread, loop: LoopJob) -> None:
    path = f"{HISTORY}/ITERATION-{datetime.fromtimestamp(loop.began):%Y%m%d-%H%M%S}-{loop.iteration}.txt"
    await project.write(path, _ANSI.sub("", _transcript(thread)))


def _transcript(thread: Thread) -> str:
    history = thread.contexts[MAIN].history
    parts = []
    for message in history:
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [f"{function['name']} {function['arguments']}" for function in functions]
        parts.append("\n".join(filter(None, (f"--- {message['role']}", text_of(message), *calls))))
    shown = {message.get("tool_call_id") for message in history}
    for call in thread.live_run.calls.values():  # a worker's, an external agent's, or compacted away
        if call.plan.provider_id not in shown:
            parts.append(f"--- call\n{call.plan.tool} {call.plan.arguments}\n{call.result}")
    return "\n\n".join(parts) + "\n"


async def add_log_entry(project: Project, loop: LoopJob, finished: Sequence[Task], text: str, now: float) -> None:
    """Unless the agent has."""
    if await project.log_digest() == loop.log_at_start:
        subject = _subject(finished) or "no task finished"
        heading = f"## {datetime.fromtimestamp(now):%Y-%m-%d %H:%M}, iteration {loop.iteration}: {subject}"
        await project.add_to_log(f"{heading}\n\n{text}".strip())


async def commit(context: RunContext, finished: Sequence[Task]) -> str:
    """Whatever the agent left uncommitted. Returns a warning, if there is one."""
    workspace = context.workspace
    if not finished:
        return ""
    if not workspace.confined:
        return "There is no sandbox, so the loop runs no git command. Commit whatever the agent did not."
    # To git in the sandbox a hidden file looks empty, and must not be committed so.
    unstage = shlex.join(["git", "--literal-pathspecs", "reset", "--quiet", "--", HISTORY, *workspace.hidden])
    commit = shlex.join(["git", "commit", "--quiet", "--message", brief(_subject(finished), 200)])
    async with context.stoppable():
        with context.doing("committing"):
            result = await workspace.run(f"git add --all && {unstage} && (git diff --cached --quiet || {commit})")
    if result.exit_code:
        return f"Not committed; git said: {context.mask(result.output)[-500:].strip()}"
    return ""


def _subject(finished: Sequence[Task]) -> str:
    return "; ".join(f"{task.id}: {task.title}".rstrip(": ") for task in finished)
