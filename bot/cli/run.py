"""`steerbot run`: one task, or the tasks of a roles file in order."""

import hashlib
import itertools
import os
from pathlib import Path
from uuid import uuid4

from bot.app.configuration import Configuration
from bot.app.host import Host
from bot.app.roles import named_tools, tool_names
from bot.cli import exit_codes
from bot.cli.roles import RolesFile
from bot.cli.terminal import Terminal, numbered
from bot.core.errors import SetupError
from bot.core.inputs import TERMINAL
from bot.core.masking import masked
from bot.core.spec import Role, RunSpec, SequenceTask
from bot.core.state import Thread


async def run(configuration: Configuration, task: str, *, steering: bool) -> int:
    if not task.strip():
        raise SetupError('The task is empty. Give one, as in: steerbot run "find the largest file"')
    if _names_a_file(task.strip()):
        return await _run_roles(configuration, Path(task.strip()), steering)
    spec = RunSpec(busy_mode="steer" if steering else "queue")
    async with Host.open(configuration) as host:
        await host.resolver.check(TERMINAL, spec)
        # An unfinished run is left for `steerbot chat` to resume.
        async with Terminal.attach(host, numbered(TERMINAL), avoids=lambda leftover: True) as terminal:
            await terminal.thread.start(spec, task, by=terminal.console.person, key=uuid4().hex)
            code = await _see_through(terminal)
            return code or (exit_codes.FAILED if terminal.thread.state.entries("parked") else exit_codes.COMPLETED)


def _names_a_file(task: str) -> bool:
    """Words that merely end in a file's name are a task."""
    is_one_name = len(task.split()) == 1 or os.path.isfile(task)  # noqa: PTH113 (never raises)
    return task.lower().endswith((".yaml", ".yml")) and is_one_name


async def _see_through(terminal: Terminal) -> int:
    async with terminal.running():
        code = await terminal.finish()
    sequence = terminal.thread.state.sequence
    if sequence and sequence.remaining:
        terminal.console.show(f"Not finished: {', '.join(task.title for task in sequence.remaining)}")
        code = code or exit_codes.FAILED
    terminal.show_where_files_are()
    return code


async def _run_roles(configuration: Configuration, path: Path, steering: bool) -> int:
    """Each task is a run with a clean context in one thread, so the roles share a workspace."""
    file = RolesFile(path)
    topic = _topic(path)
    specs = _specs(file, topic, steering)
    tasks = _tasks(file, specs)

    def is_another_files(leftover: Thread) -> bool:
        return leftover.summary.topic not in ("", topic)

    def is_this_sequence(leftover: Thread) -> bool:
        stored = leftover.sequence.tasks if leftover.run and leftover.sequence else ()
        return _without_modes(stored) == _without_modes(masked(tasks, configuration.mask))

    async with Host.open(configuration) as host:
        await _check(host, file, specs)
        cut_short = [thread.ref.platform for thread in await host.engine.unfinished_about(topic)]
        names = itertools.chain(cut_short, numbered("roles"))
        async with Terminal.attach(host, names, avoids=is_another_files, resumes=is_this_sequence) as terminal:
            await terminal.thread.start_sequence(tasks, by=terminal.console.person, key=topic)
            return await _see_through(terminal)


def _topic(path: Path) -> str:
    return f"roles {hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]}"


def _specs(file: RolesFile, topic: str, steering: bool) -> dict[str, RunSpec]:
    specs = {}
    for name, role in file.roles.items():
        parts = {"Your role": role.role or name, "Your goal": role.goal, "Your background": role.backstory}
        instructions = "\n".join(f"{label}: {text}" for label, text in parts.items() if text)
        specs[name] = RunSpec(
            role=Role(instructions, tool_names(role.tools)),
            model=role.llm.strip(),
            busy_mode="steer" if steering and role.message_steering else "queue",
            topic=topic,
        )
    return specs


def _tasks(file: RolesFile, specs: dict[str, RunSpec]) -> tuple[SequenceTask, ...]:
    tasks = []
    for name, role in file.roles.items():
        for title, task in role.tasks.items():
            expected = f"\n\nExpected output: {task.expected_output}" if task.expected_output else ""
            tasks.append(SequenceTask(f"{name}.{title}", task.description + expected, specs[name]))
    return tuple(tasks)


def _without_modes(tasks: tuple[SequenceTask, ...]) -> list[object]:
    """A sequence is the same one whether or not `--no-message-steering` is given again."""
    return [(task.title, task.text, task.spec.role, task.spec.model) for task in tasks]


async def _check(host: Host, file: RolesFile, specs: dict[str, RunSpec]) -> None:
    """Before the first task, so that a slip in the last role costs nothing."""
    for name, spec in specs.items():
        assert spec.role
        try:
            await named_tools(spec.role, host.resolver.tools)
        except SetupError as error:
            raise SetupError(f"{file.at(('roles', name, 'tools'))}: {error}") from None
    for spec in {spec.model: spec for spec in specs.values()}.values():
        await host.resolver.check(TERMINAL, spec)
