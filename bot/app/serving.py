"""Runs every platform that has tokens. One that fails leaves the others up."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from bot.app.assembly import Assembly
from bot.chat.platform import Platform, installed_platforms
from bot.core.errors import SetupError
from bot.engine.engine import Engine
from bot.engine.link import Link
from bot.engine.profile import Profile

log = logging.getLogger(__name__)
_RESTART_SECONDS = 30  # Discord resets a token that connects too often
_HEAD_START_SECONDS = 1


def configured_platforms(env: Mapping[str, str]) -> list[Platform]:
    return [platform for platform in installed_platforms().values() if platform.configured(env)]


async def serve(assembly: Assembly, adjust: Callable[[Profile], Profile] = lambda profile: profile) -> None:
    """Until cancelled. Raises `SetupError` if the model cannot work, or once no platform can."""
    platforms = configured_platforms(assembly.env)
    if not platforms:
        raise SetupError("No Slack or Discord token is set. Run `steerbot setup`, or try `steerbot chat`.")
    assembly.require_model()
    if not assembly.settings.allowed_users:
        log.warning("STEERBOT_ALLOWED_USERS is empty, so everyone will be refused and told their id.")
    async with assembly.engine(adjust) as engine:
        log.info("%s", engine.workspaces.sandbox.finding)
        server = Server(assembly, engine, platforms)
        if assembly.settings.health_port is None:
            return await server.run()
        from bot.app.monitoring import monitor

        async with monitor(engine, server.connected):
            return await server.run()


class Server:
    def __init__(self, assembly: Assembly, engine: Engine, platforms: list[Platform]) -> None:
        self._assembly, self._engine, self._platforms = assembly, engine, platforms
        self.links: dict[str, Link | None] = {platform.title: None for platform in platforms}
        self._connected = asyncio.Event()
        self._given_up = 0

    def connected(self) -> dict[str, bool]:
        return {title: link is not None and link.catch_up.online.is_set() for title, link in self.links.items()}

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._check_models())
                for platform in self._platforms:
                    group.create_task(self._keep_up(platform))
        except* SetupError as errors:
            raise errors.exceptions[0] from None

    async def _check_models(self) -> None:
        # Importing LiteLLM takes seconds of CPU, and messages should be getting stored by then.
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEAD_START_SECONDS):
                await self._connected.wait()
        await self._assembly.check_models()

    async def _keep_up(self, platform: Platform) -> None:
        while True:
            try:
                await self._connect(platform)
            except SetupError as error:
                self._given_up += 1
                if self._given_up == len(self._platforms):
                    raise
                log.error("%s is off until the bot is restarted. %s", platform.title, error)
                return
            except Exception:
                log.exception("%s failed. Connecting again in %d s.", platform.title, _RESTART_SECONDS)
            await asyncio.sleep(_RESTART_SECONDS)

    async def _connect(self, platform: Platform) -> None:
        adapter = await asyncio.to_thread(platform.adapter, self._assembly.env)
        async with Link.open(self._engine, adapter) as link:
            self.links[platform.title] = link
            link.tasks.spawn(self._announce(platform, link))
            try:
                await adapter.run(link)
            finally:
                self.links[platform.title] = None

    async def _announce(self, platform: Platform, link: Link) -> None:
        await link.room.online.wait()
        log.info("Connected to %s.", platform.title)
        self._connected.set()
