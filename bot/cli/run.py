"""`steerbot run`: one task, or the tasks of a roles file in order."""

import os
from pathlib import Path
from uuid import uuid4

from bot.app.configuration import Configuration
from bot.app.host import Host
from bot.cli import exit_codes
from bot.cli.roles import sequence
from bot.cli.roles.file import RolesFile
from bot.cli.terminal import Terminal
from bot.cli.workplace import ROLES, Workplace
from bot.core.errors import SetupError
from bot.core.inputs import TERMINAL
from bot.core.masking import masked
from bot.core.spec import RunSpec
from bot.core.state import Thread


async def run(
    configuration: Configuration, task: str, *, steering: bool, here: bool | None = None, continues: bool = False
) -> int:
    if not task.strip():
        raise SetupError('The task is empty. Give one, as in: steerbot run "find the largest file"')
    place = Workplace.chosen(configuration, here)
    if _names_a_file(task.strip()):
        if continues:
            raise SetupError("--continue is for a task in words. A file that was cut short resumes by itself.")
        return await _run_roles(configuration, place, Path(task.strip()), steering)
    spec = RunSpec(busy_mode="steer" if steering else "queue")
    async with Host.open(configuration, place.program) as host:
        await host.resolver.check(TERMINAL, spec)
        if continues:
            place, ref = await place.latest_thread(host, here)
            attaching = Terminal.reopen(host, ref)
        else:  # an unfinished run is left for `steerbot chat` to resume
            attaching = place.terminal(host, TERMINAL, avoids=lambda leftover: True)
        async with attaching as terminal:
            if terminal.is_resuming:
                raise SetupError(
                    "The latest conversation has an unfinished run. See to it in: steerbot chat --continue"
                )
            terminal.console.show(place.describe(configuration))
            await terminal.thread.start(spec, task, by=terminal.console.person, key=uuid4().hex)
            code = await _see_through(terminal)
            return code or (exit_codes.FAILED if terminal.thread.state.entries("parked") else exit_codes.COMPLETED)


def _names_a_file(task: str) -> bool:
    """Words that merely end in a file's name are a task."""
    is_one_name = len(task.split()) == 1 or os.path.isfile(task)  # noqa: PTH113 (never raises)
    return task.lower().endswith((".yaml", ".yml")) and is_one_name


async def _see_through(terminal: Terminal, *, is_sequence: bool = False) -> int:
    async with terminal.running():
        code = await terminal.finish()
    tasks = terminal.thread.state.sequence
    if is_sequence and tasks and tasks.remaining:
        terminal.console.show(f"Not finished: {', '.join(task.title for task in tasks.remaining)}")
        code = code or exit_codes.FAILED
    terminal.show_where_files_are()
    return code


async def _run_roles(configuration: Configuration, place: Workplace, path: Path, steering: bool) -> int:
    """Each task is a run with a clean context in one thread, so the roles share a workspace."""
    file = RolesFile(path)
    topic = sequence.topic_of(path, place.folder if place.in_place else None)
    notes = [place.describe(configuration)]
    if file.ignored:
        notes.append(f"These keys of {path} have no effect here: {', '.join(file.ignored)}.")

    def is_another_files(leftover: Thread) -> bool:
        return leftover.summary.topic not in ("", topic)

    def is_this_sequence(leftover: Thread) -> bool:
        stored = leftover.sequence.tasks if leftover.run and leftover.sequence else ()
        return sequence.without_modes(stored) == sequence.without_modes(masked(tasks, configuration.mask))

    async with Host.open(configuration, place.program) as host:
        tasks = await sequence.checked_tasks(host, file, topic, steering)
        cut_short = [thread.ref.platform for thread in await host.engine.unfinished_about(topic)]
        async with place.terminal(
            host, ROLES, cut_short, avoids=is_another_files, resumes=is_this_sequence
        ) as terminal:
            terminal.console.show("\n".join(notes))
            await terminal.thread.start_sequence(tasks, by=terminal.console.person, key=topic)
            return await _see_through(terminal, is_sequence=True)
