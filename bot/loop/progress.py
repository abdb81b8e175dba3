"""Where a loop stands, and what one iteration hands to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bot.core import reports
from bot.core.spec import STEERING_FILE, Guidance, LoopJob
from bot.core.state import Entry, Run
from bot.core.text import brief, count, dollars, duration
from bot.loop.tasks import Task

_LISTED = 20


def after(loop: LoopJob, run: Run, heard: Sequence[Entry]) -> LoopJob:
    """Ready for the iteration that follows `run`."""
    was_blocked = run.end is not None and run.end.outcome == "blocked"
    return replace(
        loop,
        iteration=loop.iteration + 1,
        cost=loop.cost + run.cost,
        unpriced=loop.unpriced or run.unpriced,
        standing=(*loop.standing, *_said_by_people(run, heard)),
        parked={} if was_blocked else loop.parked,
        run="",
        item="",
        report=None,
    )


def _said_by_people(run: Run, heard: Sequence[Entry]) -> Iterator[Guidance]:
    for entry in heard:
        if entry.read_by and entry.author != STEERING_FILE:
            files = entry.saved.report if entry.saved else ""
            yield Guidance(f"{brief(entry.author.name)}: {entry.text} {files}".strip(), entry.author)
    for prompt in run.prompts:
        if prompt.closed and prompt.closed.by and prompt.verdict == "answered":
            question = brief(prompt.opened.question, 300)
            by = prompt.closed.by
            yield Guidance(f"{brief(by.name)}, asked “{question}”: {prompt.closed.text}", by)


def remaining(loop: LoopJob, tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if not task.passes and task.id not in loop.parked]


def blocked(loop: LoopJob, tasks: Sequence[Task]) -> list[str]:
    done = {task.id for task in tasks if task.passes}
    return [f"{brief(what)}: {brief(why, 300)}" for what, why in loop.parked.items() if what not in done]


def totals(loop: LoopJob, tasks: Sequence[Task], run: Run, now: float) -> str:
    done = sum(task.passes for task in tasks)
    counts = f"{done} done, {len(blocked(loop, tasks))} blocked, {len(remaining(loop, tasks))} remaining"
    spent = dollars(loop.cost + run.cost, loop.unpriced or run.unpriced)
    return f"{counts} · {duration(now - loop.began)} · {spent}"


def summary(loop: LoopJob, tasks: Sequence[Task], run: Run, now: float) -> str:
    lists = {
        "Done": [str(task) for task in tasks if task.passes],
        "Blocked": blocked(loop, tasks),
        "Remaining": [str(task) for task in remaining(loop, tasks)],
    }
    lines = [f"After {count(loop.iteration, 'iteration')}: {totals(loop, tasks, run, now)}"]
    lines += [f"{title}:\n{reports.listed(items, _LISTED)}" for title, items in lists.items() if items]
    return "\n".join(lines)
