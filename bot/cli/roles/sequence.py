"""Turns a roles file into the runs that do it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bot.app.configuration import Configuration
from bot.app.host import Host
from bot.app.roles import named_tools
from bot.cli.roles.document import Place
from bot.cli.roles.file import RolesFile
from bot.cli.roles.tool_names import SEARCH, our_names
from bot.core.errors import SetupError
from bot.core.inputs import TERMINAL
from bot.core.spec import Role, RunSpec, SequenceTask
from bot.tools.base import Tool

KEYLESS_SEARCH = "duckduckgo"  # which PraisonAI searches with


def topic_of(path: Path, folder: Path | None) -> str:
    """A file that is run in a folder is another job than the same file in a separate workspace."""
    paths = b"\0".join(os.fsencode(each) for each in (path.resolve(), folder) if each)
    return f"roles {hashlib.sha256(paths).hexdigest()[:16]}"


def lacks_search(file: RolesFile, configuration: Configuration) -> bool:
    wanted = (our_names((*file.roles[task.role].tools, *task.tools)) for task in file.tasks)
    return not configuration.settings.search_provider and any(SEARCH in tools for tools in wanted)


def with_search(configuration: Configuration) -> Configuration:
    settings = configuration.settings.model_copy(update={"search_provider": KEYLESS_SEARCH, "search_api_base": ""})
    return Configuration(settings, configuration.file, configuration.env)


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
    names = our_names(given, {tool.name.lower() for tool in available})
    try:
        named_tools(names, available)
    except SetupError as error:
        raise SetupError(f"{file.document.at((*place, 'tools'))}: {error}") from None
    return names
