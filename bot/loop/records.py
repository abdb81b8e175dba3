"""What an iteration leaves behind: its transcript, a log entry and a commit. Repeating any of it does no harm."""

import asyncio
import re
import shlex
from datetime import datetime

from bot.core.state import MAIN, Thread
from bot.core.text import brief, text_of
from bot.engine.session import Session
from bot.loop import project
from bot.loop.project import HISTORY, Task
from bot.loop.state import Loop
from bot.workspace.folder import Folder

_ANSI = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))?")


def _transcript(thread: Thread) -> str:
    history = thread.contexts[MAIN].history
    shown = {message.get("tool_call_id") for message in history}
    parts = []
    for message in history:
        calls = [
            f"{call['function']['name']} {call['function']['arguments']}" for call in message.get("tool_calls") or ()
        ]
        parts.append("\n".join(filter(None, (f"--- {message['role']}", text_of(message), *calls))))
    for call in thread.live_run.calls.values():  # a worker's, an external agent's, or compacted away
        if call.plan.provider_id not in shown:
            parts.append(f"--- call\n{call.plan.tool} {call.plan.arguments}\n{call.result}")
    return "\n\n".join(parts) + "\n"


async def save_history(session: Session, folder: Folder, loop: Loop) -> None:
    path, text = f"{HISTORY}/ITERATION-{loop.stamp}-{loop.iteration}.txt", _transcript(session.state)
    await asyncio.to_thread(lambda: folder.write(path, session.engine.clean(_ANSI.sub("", text)).encode()))


async def log_and_commit(session: Session, folder: Folder, loop: Loop, finished: list[Task], answer: str) -> str:
    """Does what the agent left undone. Returns a warning, if there is one."""
    subject = "; ".join(f"{task.id}: {task.title}".rstrip(": ") for task in finished)
    if await asyncio.to_thread(project.log_digest, folder) == loop.log_at_start:
        heading = f"## {datetime.now():%Y-%m-%d %H:%M}, iteration {loop.iteration}: {subject or 'no task finished'}"
        entry = session.engine.clean(f"{heading}\n\n{answer}").strip()
        await asyncio.to_thread(project.add_to_log, folder, entry)
    if not finished:
        return ""
    if not session.workspace.confined:
        return "There is no sandbox, so the loop runs no git command. Commit whatever the agent did not."
    # To git in the sandbox a hidden file looks empty, and must not be committed so.
    unstage = shlex.join(["git", "--literal-pathspecs", "reset", "--quiet", "--", HISTORY, *folder.hidden])
    commit = shlex.join(["git", "commit", "--quiet", "--message", brief(subject, 200)])
    async with session.unless():
        with session.doing("committing"):
            result = await session.workspace.run(
                f"git add --all && {unstage} && (git diff --cached --quiet || {commit})"
            )
    return f"Not committed; git said: {result.output[-500:].strip()}" if result.exit_code else ""
