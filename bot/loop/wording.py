"""What the loop tells the model, and the files that `--init` writes."""

from datetime import datetime

from bot.core.spec import LoopJob
from bot.core.text import brief
from bot.loop import progress
from bot.loop.project import HISTORY, LOG, PROMPT, STEERING
from bot.loop.tasks import TASKS, Task

_RULES = f"""\
# From the loop, which overrides the above
- The loop hands you the items of {STEERING} one at a time and removes each. That file and {PROMPT} are read-only.
- Do one task in this iteration. When it is done, set its "passes" to true in {TASKS}.
- A promise tag counts only at the end of your message. End with <promise>COMPLETE</promise> once every task passes.
- If a task is blocked, begin the reason with its id: <promise>BLOCKED:TASK-ID what you need</promise>."""


def instructions(loop: LoopJob, root: str, prompt: str) -> str:
    parts = [f"PROJECT_ROOT={root}", prompt.strip(), _RULES]
    if loop.standing:
        parts.append(
            "[USER GUIDANCE]: People said this in earlier iterations, and it still holds. Where two conflict, the "
            "later wins. A request for one piece of work has probably been met, so check before you repeat it."
        )
    return "\n\n".join([*parts, *(said.text for said in loop.standing)])


def assignment(loop: LoopJob, tasks: list[Task]) -> str:
    if loop.item:
        return (
            f"[Steering item, ahead of any task. Do only this, unless you just have, and then end your message with "
            f"<promise>STEERING:DONE</promise>.]\n{loop.item}"
        )
    remaining = progress.remaining(loop, tasks)
    if remaining:
        lines = [f"[No steering item waits. Unless your instructions lead to another task, take {remaining[0]}.]"]
    else:
        lines = ["[No steering item waits, and no task is left to take.]"]
    lines += [f"Blocked, so leave it: {brief(what, 400)}" for what in progress.blocked(loop, tasks)]
    return "\n".join(lines)


def working_files(now: float) -> dict[str, str]:
    """A running loop needs these. `STEERING.md` must exist to be made read-only."""
    return {
        STEERING: "# Steering\n\n<!-- Add urgent work as a list. The loop does it first, and removes each item. -->\n",
        LOG: f"# Progress log\n\nStarted: {datetime.fromtimestamp(now):%Y-%m-%d %H:%M}\n\n---\n",
        f"{HISTORY}/.gitignore": "*\n",
    }


STARTER_FILES = {
    PROMPT: f"""\
Read .agent/prd/SUMMARY.md to learn what this project is, and {LOG} for what has been done.

Then do one task from {TASKS} whose "passes" is false:

1. Read the file that its "specFilePath" names. Take a task that it depends on first.
2. Implement it, and run the project's checks until they pass.
3. Set its "passes" to true, add an entry at the top of {LOG}, and commit. Never push.
4. End with <promise>TASK-ID:DONE</promise>, or with <promise>COMPLETE</promise> if every task now passes.

If a person must choose, end with <promise>DECIDE:the question (Option A vs Option B)</promise>.
""",
    TASKS: """\
[
  {
    "id": "TASK-1",
    "title": "Describe the project",
    "category": "documentation",
    "specFilePath": ".agent/tasks/TASK-1.json",
    "passes": false
  }
]
""",
    ".agent/tasks/TASK-1.json": """\
{
  "id": "TASK-1",
  "title": "Describe the project",
  "category": "documentation",
  "description": "Read the repository and write .agent/prd/SUMMARY.md.",
  "acceptanceCriteria": ["It says what the project is for, and how to run its checks."],
  "steps": []
}
""",
    ".agent/prd/SUMMARY.md": "# Summary\n\nWhat this project is for, and how to run its checks.\n",
}
