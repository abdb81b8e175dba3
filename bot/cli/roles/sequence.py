"""Turns a roles file into the runs that do it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bot.app.host import Host
from bot.app.roles import named_tools
from bot.cli.roles.document import Place
from bot.cli.roles.file import RolesFile
from bot.cli.roles.tool_names import SEARCH, our_names
from bot.core.errors import SetupError
from bot.core.inputs import TERMINAL
from bot.core.spec import Role, RunSpec, SequenceTask
from bot.tools.base import Tool


def topic_of(path: Path, folder: Path | None) -> str:
    """A file that is run in a folder is another job than the same file in a separate workspace."""
    paths = b"\0".join(os.fsencode(each) for each in (path.resolve(), folder) if each)
    return f"roles {hashlib.sha256(paths).hexdigest()[:16]}"


async def checked_tasks(host: Host, file: RolesFile, topic: str, steering: bool) -> tuple[SequenceTask, ...]:
    """All is checked before the first task, so that a slip in the last role costs nothing."""
    names_tools = any(role.tools for role in file.roles.values()) or any(task.tools for task in file.tasks)
    channel = host.configuration.channel(TERMINAL)
    available = await host.resolver.tools(channel) if names_tools else []  # spares the wait for MCP servers
    tasks = []
    for task in file.tasks:
        role = file.roles[task.role]
        tools = _known(role.tools, available, file, role.place) + _known(task.tools, available, file, task.place)
        spec = RunSpec(
            role=Role(role.instructions, tuple(dict.fromkeys(tools))),
            model=role.model,
            busy_mode="steer" if steering and role.message_steering else "queue",
            topic=topic,
        )
        tasks.append(SequenceTask(task.title, task.text, spec, task.context, task.output_file))
    for spec in {task.spec.model: task.spec for task in tasks}.values():
        await host.resolver.check(TERMINAL, spec)
    return tuple(tasks)


def without_modes(tasks: tuple[SequenceTask, ...]) -> list[SequenceTask]:
    """A sequence is the same one whether or not `--no-message-steering` is given again."""
    return [replace(task, spec=replace(task.spec, busy_mode=None)) for task in tasks]


def _known(given: Sequence[str], available: Sequence[Tool], file: RolesFile, place: Place) -> tuple[str, ...]:
    installed = {tool.name.lower() for tool in available}
    names = our_names(given, installed)
    if SEARCH in names and SEARCH not in installed:
        remedy = "Set STEERBOT_SEARCH_PROVIDER to the service that may be sent its queries, such as tavily or brave"
        raise SetupError(f"{file.document.at((*place, 'tools'))}: this searches the web. {remedy}.")
    try:
        named_tools(names, available)
    except SetupError as error:
        raise SetupError(f"{file.document.at((*place, 'tools'))}: {error}") from None
    return names
