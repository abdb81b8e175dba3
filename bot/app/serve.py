"""Runs every platform that has tokens. One that cannot work leaves the others up."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from bot.app.configuration import NO_MODEL, Configuration
from bot.app.guest_loops import GuestLoops
from bot.app.host import Host
from bot.app.leading import ServedPlatform
from bot.app.resolver import Program
from bot.chat.platform import Platform
from bot.core.errors import SetupError, SteerbotError
from bot.core.spec import RunSpec
from bot.workspace.descriptors import allow_files_for

log = logging.getLogger(__name__)
_HEAD_START_SECONDS = 1
_FIRST_MESSAGES_SECONDS = 0.1  # for those that have waited for the bot. A run loads LiteLLM without this pause


async def serve(configuration: Configuration, program: Program | None = None) -> None:
    """Until cancelled. Raises `SetupError` if a model cannot work, or once no platform can."""
    settings = configuration.settings
    platforms = list(configuration.platforms().values())
    if not platforms:
        raise SetupError("No Slack or Discord token is set. Run `steerbot setup`, or try `steerbot chat`.")
    allow_files_for(settings.max_runs)
    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(Host.open(configuration, program))
        channels = list(filter(host.resolver.can_work_in, configuration.chat_channels()))
        if not channels:
            raise SetupError(NO_MODEL)
        if not settings.allowed_users and not any(configuration.channel(id).allowed_users for id in channels):
            log.warning("STEERBOT_ALLOWED_USERS is empty, so everyone will be refused and told their id.")
        log.info("%s", host.workspaces.finding)
        serving = _Platforms(host, platforms)
        if settings.health_port is not None:
            from bot.app.monitoring import monitor

            await stack.enter_async_context(monitor(host.engine, settings, serving.online, serving))
        webhook_port = await stack.enter_async_context(host.triggers.taking_webhooks())
        await stack.enter_async_context(serving.guest_loops.opened())
        await serving.run(channels, webhook_port)


class _Platforms:
    def __init__(self, host: Host, platforms: Sequence[Platform]) -> None:
        self._host = host
        self.guest_loops = GuestLoops(host)
        self._one_is_connected = asyncio.Event()
        self._platforms = [
            ServedPlatform(host, each, self.guest_loops, self._one_is_connected.set) for each in platforms
        ]
        self._given_up = 0
        self._is_warm = False
        self._is_ending = False

    def online(self) -> dict[str, bool]:
        return {platform.title: platform.is_online for platform in self._platforms}

    def leading(self) -> dict[str, bool]:
        return {platform.title: platform.leads for platform in self._platforms}

    def why_not_ready(self) -> str:
        if self._is_ending:
            return "shutting down"
        has_a_part = any(platform.leads or platform.is_standing_by for platform in self._platforms)
        return "" if self._is_warm and has_a_part else "starting"

    async def run(self, channels: Sequence[str], webhook_port: int | None) -> None:
        serving = {platform: asyncio.create_task(self._serve(platform, webhook_port)) for platform in self._platforms}
        tasks = [*serving.values(), asyncio.create_task(self._check_models(channels))]
        try:
            # Not a task group, which would cancel each adapter before the running calls have finished.
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for task in done:
                task.result()
        finally:
            self._is_ending = True
            for platform, task in serving.items():
                platform.take_no_further_turn()
                if platform.connection is None:
                    task.cancel()
            try:
                await self._host.engine.shut_down(self._host.configuration.settings.shutdown_seconds)
            finally:
                for task in tasks:
                    if not task.cancelling():
                        task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _check_models(self, channels: Sequence[str]) -> None:
        # Importing LiteLLM takes seconds of CPU, and messages should be getting stored by then.
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEAD_START_SECONDS):
                await self._one_is_connected.wait()
                await asyncio.sleep(_FIRST_MESSAGES_SECONDS)
        for channel in channels:
            await self._host.resolver.check(channel, RunSpec())
        self._is_warm = True

    async def _serve(self, platform: ServedPlatform, webhook_port: int | None) -> None:
        try:
            await platform.serve(webhook_port)
        except Exception as error:
            self._given_up += 1
            if self._given_up == len(self._platforms):
                raise
            is_unexpected = not isinstance(error, SteerbotError)
            log.error("%s is off until the bot is restarted. %s", platform.title, error, exc_info=is_unexpected)
