"""Where a loop stands. It travels in its runs' arguments, so whatever starts the next run carries the loop on."""

import math
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime

from bot.core import reports
from bot.core.inputs import Person
from bot.core.rules import runs
from bot.core.state import Entry, Run
from bot.core.text import brief, count, dollars, duration
from bot.core.transaction import Tx
from bot.loop.project import Task
from bot.loop.steering import AUTHOR

DEFAULT_LIMIT = 10


@dataclass(frozen=True, slots=True)
class Loop:
    limit: int = DEFAULT_LIMIT
    keep_going: bool = False
    asks: bool = True  # BLOCKED and DECIDE wait for a reply, rather than end the loop
    folder: str = ""  # where it works in place

    began: float = 0
    iteration: int = 1
    cost: float = 0  # of earlier iterations
    unpriced: bool = False
    standing: list[str] = field(default_factory=list)  # what people said in earlier iterations
    parked: dict[str, str] = field(default_factory=dict)  # a task's id or a steering item, and why

    run: str = ""  # the run that the rest describes
    open_at_start: list[str] = field(default_factory=list)
    log_at_start: str = ""
    item: str = ""  # the steering item in hand
    copies: int = 0  # of it, in the file
    report: str | None = None  # the answer to the iteration's task

    @property
    def stamp(self) -> str:
        return f"{datetime.fromtimestamp(self.began):%Y%m%d-%H%M%S}"

    @property
    def last_iteration(self) -> int:
        """Continuing a loop that is used up grants as many iterations again."""
        return math.ceil(self.iteration / self.limit) * self.limit

    def begin(self, tx: Tx, by: Person) -> None:
        """Unless the thread has a run to resume."""
        if not tx.thread.run:
            runs.start(tx, by, tx.now, job="loop", arguments=asdict(self))

    def owns(self, run: Run | None) -> bool:
        return run is not None and run.start.job == "loop" and run.start.arguments.get("folder") == self.folder

    def after(self, run: Run, heard: list[Entry]) -> "Loop":
        """Ready for the iteration that follows `run`."""
        said = [
            f"{brief(entry.author.name)}: {entry.text} {entry.saved.report if entry.saved else ''}".strip()
            for entry in heard
            if entry.read_by and entry.author != AUTHOR
        ]
        for prompt in run.prompts:
            if prompt.closed and prompt.closed.by and prompt.verdict == "answered":
                question = brief(prompt.post.blocks[0].text.rpartition("\n\n")[2], 300)
                said.append(f"{brief(prompt.closed.by.name)}, asked “{question}”: {prompt.closed.text}")
        return replace(
            self,
            iteration=self.iteration + 1,
            cost=self.cost + run.cost,
            unpriced=self.unpriced or run.unpriced,
            standing=[*self.standing, *said],
            parked={} if run.end and run.end.outcome == "blocked" else self.parked,
            run="",
            item="",
            report=None,
        )

    def remaining(self, tasks: list[Task]) -> list[Task]:
        return [task for task in tasks if not task.passes and task.id not in self.parked]

    def blocked(self, tasks: list[Task]) -> list[str]:
        done = {task.id for task in tasks if task.passes}
        return [f"{brief(what)}: {brief(why, 300)}" for what, why in self.parked.items() if what not in done]

    def progress(self, tasks: list[Task], run: Run, now: float) -> str:
        done, spent = sum(task.passes for task in tasks), dollars(self.cost + run.cost, self.unpriced or run.unpriced)
        counts = f"{done} done, {len(self.blocked(tasks))} blocked, {len(self.remaining(tasks))} remaining"
        return f"{counts} · {duration(now - self.began)} · {spent}"

    def summary(self, tasks: list[Task], run: Run, now: float) -> str:
        lists = {
            "Done": [str(task) for task in tasks if task.passes],
            "Blocked": self.blocked(tasks),
            "Remaining": [str(task) for task in self.remaining(tasks)],
        }
        lines = [f"After {count(self.iteration, 'iteration')}: {self.progress(tasks, run, now)}"]
        return "\n".join(lines + [f"{title}:\n{reports.listed(items, 20)}" for title, items in lists.items() if items])
