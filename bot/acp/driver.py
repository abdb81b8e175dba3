"""The way in: cheap to import and to call, since the protocol's SDK is optional and slow to load."""

import asyncio
import shutil
import tempfile
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from bot.acp.presets import PRESETS, Launch, launch_of
from bot.core.errors import SetupError
from bot.engine.profile import Driver
from bot.engine.session import Session
from bot.workspace.base import WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces

if TYPE_CHECKING:
    from bot.app.assembly import Assembly


def external_driver(agent: str, arguments: Sequence[str], assembly: "Assembly") -> Driver:
    """Raises `SetupError` for an agent that cannot be started."""
    launch = _checked(agent, arguments, assembly)

    async def drive(session: Session) -> str:
        await asyncio.to_thread(import_module, "bot.acp.conversation")
        from bot.acp.conversation import converse

        return await converse(session, launch)

    return drive


async def check_agent(agent: str, assembly: "Assembly") -> str:
    """Starts it in the sandbox and opens a session, with no prompt. Gives its name, or raises `SteerbotError`."""
    launch = _checked(agent, (), assembly)
    await asyncio.to_thread(import_module, "bot.acp.agent")
    from bot.acp.agent import Agent

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        workspaces = await LocalWorkspaces.open(assembly.settings.model_copy(update={"data_dir": Path(folder)}))
        try:
            async with Agent.start(workspaces.get("check", WorkspaceSpec()), launch) as started:
                await started.open_session()
                return started.name
        finally:
            await workspaces.close()


def _checked(agent: str, arguments: Sequence[str], assembly: "Assembly") -> Launch:
    if not find_spec("acp"):
        raise SetupError("An external agent needs the acp extra. Run `pip install '.[acp]'` in the checkout.")
    launch = launch_of(agent, arguments, assembly.env, assembly.settings.data_dir)
    if not assembly.settings.sandbox_image and not shutil.which(launch.argv[0]):
        presets = "" if launch.package else f" Or name a preset: {', '.join(PRESETS)}."
        raise SetupError(f"The agent {launch.argv[0]} is not installed. {launch.how_to_install}{presets}")
    return launch
