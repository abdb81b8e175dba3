"""Puts an engine together from the settings: the one place that knows every part."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from bot.acp.driver import external_driver
from bot.acp.presets import login_secrets
from bot.app.logs import log_journal
from bot.config.file import Config
from bot.config.secrets import Masker
from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.core.inputs import ThreadRef
from bot.engine.engine import Engine
from bot.engine.jobs import JOBS
from bot.engine.profile import Profile
from bot.loop.job import iteration
from bot.models.choice import default_model
from bot.models.client import LiteLLMModel
from bot.tools.base import Tool
from bot.tools.files import FILE_TOOLS
from bot.tools.mcp import McpServers
from bot.tools.plugins import installed_tools
from bot.tools.search import SEARCH_TOOLS
from bot.tools.shell import SHELL_TOOLS
from bot.tools.web import web_tools
from bot.workspace.base import WorkspaceSpec

NO_MODEL = (
    "No model is set. Put a provider's key in .env, such as ANTHROPIC_API_KEY or OPENAI_API_KEY,\n"
    "or name any LiteLLM model in STEERBOT_MODEL (with STEERBOT_API_BASE for a server of your own)."
)


class Assembly:
    def __init__(self, settings: Settings, config: Config, env: Mapping[str, str]) -> None:
        self.settings, self.config, self.env = settings, config, env
        key = [settings.api_key.get_secret_value()] if settings.api_key else []
        self.mask = Masker(env, [*key, *config.secrets(env), *login_secrets(settings.data_dir)])
        self.model = cache(lambda name: LiteLLMModel(name, settings))

    def model_name(self, channel: str = "") -> str:
        """Or the name of the external agent that works in its place."""
        own = self.config.channel(channel, self.settings)
        return own.agent or own.model or default_model(self.env)

    def require_model(self) -> None:
        if not self.model_name():
            raise SetupError(NO_MODEL)

    async def check_models(self) -> None:
        """Raises `SetupError` for one that cannot work. It loads LiteLLM, so nothing that can start should wait."""
        for channel in ("", *self.config.channels):
            if agent := self.config.channel(channel, self.settings).agent:
                external_driver(agent, (), self)
            else:
                await self.model(self.model_name(channel)).check()

    @asynccontextmanager
    async def engine(self, adjust: Callable[[Profile], Profile] = lambda profile: profile) -> AsyncIterator[Engine]:
        """`adjust` lets a caller bring its own model, tools or workspace."""
        local = [*FILE_TOOLS, *SEARCH_TOOLS, *SHELL_TOOLS, *web_tools(self.settings)]
        local += await asyncio.to_thread(installed_tools, [tool.name for tool in local])
        async with McpServers(self.config.mcp) as servers:

            async def tools() -> list[Tool]:
                return [*local, *await servers.tools()]

            def profile_for(thread: ThreadRef) -> Profile:
                channel = self.config.channel(thread.channel, self.settings)
                workspace = WorkspaceSpec(
                    project=channel.project,
                    setup=channel.setup,
                    credentials={name: self.env[name] for name in channel.credentials},
                    git_name=channel.git_name,
                    git_email=channel.git_email,
                    hidden=(Path(".env").absolute(),),
                    protected=(self.settings.config.absolute(),),
                )
                model = self.model(self.model_name(thread.channel))
                driver = external_driver(channel.agent, (), self) if channel.agent else None
                return adjust(Profile(model, tools, channel.instructions, channel.tools, workspace, driver))

            async with Engine.open(self.settings, profile_for, {**JOBS, "loop": iteration}, self.mask) as engine:
                engine.listeners.append(log_journal)
                yield engine
