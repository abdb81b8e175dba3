"""Gives a thread one of its channel's other projects, when it first needs that one."""

import shlex
from collections.abc import Sequence
from functools import partial

from bot.core.effects import Effect
from bot.core.text import head_and_tail
from bot.tools.base import Arguments, Plan, Result, Scene, Tool, ToolError
from bot.workspace.base import Workspace

_SHOWN_CHARS = 8_000


class OpenProject(Arguments):
    """Clone one of the team's projects into the workspace, on a branch of this thread's."""

    name: str


def project_tool(urls: Sequence[str]) -> Tool:
    projects = _by_name(urls)

    def plan(arguments: dict[str, object], scene: Scene) -> Plan:
        name = OpenProject.parse(arguments).name.strip().lower()
        if name not in projects:
            raise ToolError(f"There is no such project. They are: {', '.join(projects)}.")
        effect = Effect.REVERSIBLE if scene.workspace.confined else Effect.IRREVERSIBLE
        return Plan(effect, name, partial(_clone, scene.workspace, name, projects[name]))

    description = f"{OpenProject.description()} They are: {', '.join(projects)}."
    return Tool("open_project", description, OpenProject.parameters(), plan)


def _by_name(urls: Sequence[str]) -> dict[str, str]:
    """Each is known by the last part of its path, and by its owner too where that is needed."""
    paths = {url: url.lower().rstrip("/").removesuffix(".git").split("/") for url in urls}
    last_parts = [path[-1] for path in paths.values()]
    return {"-".join(path[-2:] if last_parts.count(path[-1]) > 1 else path[-1:]): url for url, path in paths.items()}


async def _clone(workspace: Workspace, name: str, url: str) -> Result:
    folder = f"projects/{name}"
    script = f"""
        set -e
        folder={shlex.quote(folder)}
        if [ ! -e "$folder/.git" ]; then
            git clone -q --recurse-submodules -c push.autoSetupRemote=true -- {shlex.quote(url)} "$folder"
            git -C "$folder" checkout -qb {shlex.quote(workspace.branch)}
            if [ -d .git/info ]; then echo "/$folder/" >> .git/info/exclude; fi
        fi
    """
    result = await workspace.run(script)
    if result.exit_code:
        raise ToolError(f"It could not be cloned.\n{head_and_tail(result.output, _SHOWN_CHARS)}")
    return Result(
        f"It is in {folder}. No set-up command has run there.\n{result.output}".strip(),
        guidance=await workspace.instructions_near(f"{folder}/.git"),
    )
