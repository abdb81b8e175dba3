"""The driver for an external agent. It is cheap to import, since the protocol's SDK is optional and slow to load."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec

from bot.acp.presets import PRESETS, Launch, launch_of
from bot.acp.results import drop_call, tell_results
from bot.config.settings import Settings
from bot.core.errors import MissingExtra, SetupError
from bot.core.events import CallPlanned
from bot.core.masking import Mask
from bot.run import tool_call
from bot.run.context import RunContext
from bot.workspace.base import Workspace


class ExternalDriver:
    def __init__(self, agent: str, arguments: Sequence[str], settings: Settings, env: Mapping[str, str]) -> None:
        """Raises `SetupError` for an agent that cannot be started."""
        if not find_spec("acp"):
            raise MissingExtra("An external agent", "acp")
        self._launch = launch_of(agent, arguments, env, settings.data_dir)
        self._settings = settings
        if not settings.sandbox_image and settings.sandbox != "kubernetes":
            _require_installed(self._launch)

    async def step(self, context: RunContext, name: str) -> None:
        await _load_sdk()
        from bot.acp.conversation import Conversation
        from bot.acp.turn import Patience

        patience = Patience(model=self._settings.model_timeout, command=self._settings.command_timeout)
        with context.awake():
            await Conversation(context, self._launch, patience).work()

    async def complete(self, context: RunContext, call: CallPlanned) -> None:
        if call.id == context.state.agent_session.outside_call:
            await tool_call.complete(context, call, self)
            await context.commit(tell_results)
        else:  # the process that asked is gone
            await context.commit(lambda tx: drop_call(tx, call.id))

    async def check(self, workspace: Workspace, mask: Mask) -> str:
        """Starts the agent and opens a session, with no prompt. Gives its name, or raises `SteerbotError`."""
        await _load_sdk()
        from bot.acp.process import AgentProcess

        async with AgentProcess.start(workspace, self._launch, mask) as agent:
            await agent.open_session()
            return agent.name


async def _load_sdk() -> None:
    await asyncio.to_thread(import_module, "bot.acp.conversation")


def _require_installed(launch: Launch) -> None:
    if not shutil.which(launch.argv[0]):
        presets = "" if launch.package else f" Or name a preset: {', '.join(PRESETS)}."
        raise SetupError(f"The agent {launch.argv[0]} is not installed. {launch.how_to_install}{presets}")
