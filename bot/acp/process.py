"""One agent's process in the sandbox, and the protocol spoken with it. Whatever goes wrong there is an `AgentError`."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from bot.acp.presets import SETTINGS_FILE, Launch
from bot.core.errors import SteerbotError
from bot.core.masking import Mask
from bot.core.text import brief
from bot.workspace.base import SEED, Process, Workspace
from bot.workspace.gateway import Gateway
from bot.workspace.output import MAX_OUTPUT_BYTES

START_SECONDS = 60
EXIT_SECONDS = 1
_LOG_TAIL_BYTES = 1_000
_NOT_FOUND = 127  # a shell's exit code
_SIGNED_OUT = RequestError.auth_required().code
# Copied from inside, so that the host never writes into a folder where the agent can plant links.
_FURNISH = f"""[ -d {SEED} ] && cp -Ru {SEED}/. "$HOME"
printf %s "$STEERBOT_AGENT_SETTINGS" > {SETTINGS_FILE}; exec "$@"
"""


class AgentError(SteerbotError):
    """The agent is missing, signed out, hung or dead, or it refused a request."""


class _Lines:
    """The SDK's own transport would buffer a line of any length."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self.overflowed = False

    async def send(self, message: dict[str, Any]) -> None:
        self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        try:
            while line := await self._process.stdout.readline():
                await asyncio.sleep(0)  # a flood must not hold up other threads
                with suppress(ValueError, RecursionError):  # a banner or a stray log line
                    if isinstance(message := json.loads(line), dict):
                        return message
        except ValueError:
            self.overflowed = True
        return None

    async def close(self) -> None:
        self._process.stdin.close()


class AgentProcess:
    def __init__(self, process: Process, launch: Launch, folder: str, mask: Mask) -> None:
        self.name = launch.argv[0]
        self.session_id = ""
        self.refused_hosts = process.refused_hosts
        self.sees_images = False
        self.gone = False
        self.listener: Callable[[str, dict[str, Any]], Awaitable[Any]] | None = None
        self._process = process
        self._launch = launch
        self._mask = mask
        self._lines = _Lines(process)
        self._place: dict[str, Any] = {"cwd": folder}
        self._connection = Connection(self._handle, self._lines)
        self._log_tail = b""

    @classmethod
    @asynccontextmanager
    async def start(
        cls, workspace: Workspace, launch: Launch, mask: Mask, gateway: Gateway | None = None
    ) -> AsyncIterator[Self]:
        """Its whole process tree is dead when the block ends."""
        if not workspace.confined:
            raise AgentError(
                "An external agent can act without asking, so it needs a sandbox. Install bubblewrap, Podman or Docker."
            )
        argv = ["/bin/sh", "-c", _FURNISH, "sh", *launch.argv]
        async with workspace.spawn(
            argv, env=launch.env, hosts=launch.hosts, seed=launch.seed, gateway=gateway
        ) as process:
            agent = cls(process, launch, workspace.inside, mask)
            listening = asyncio.create_task(agent._keep_log_tail())
            try:
                yield agent
            finally:
                listening.cancel()
                await agent._connection.close()

    async def open_session(self, earlier: str = "", mcp_servers: Sequence[dict[str, Any]] = ()) -> None:
        """The earlier one if the agent still has it, or else a new one."""
        self._place["mcpServers"] = list(mcp_servers)
        try:
            async with asyncio.timeout(START_SECONDS):
                abilities = await self._initialize()
                if earlier and await self._reopen(earlier, abilities):
                    self.session_id = earlier
                else:
                    self.session_id = (await self.request("session/new", **self._place))["sessionId"]
        except TimeoutError:
            raise self.failure(f"did not start in {START_SECONDS} s", "Check that its command speaks ACP.") from None

    async def _initialize(self) -> dict[str, Any]:
        hello = await self.request("initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities={})
        if hello.get("protocolVersion") != PROTOCOL_VERSION:
            raise AgentError(f"{self.name} does not speak ACP {PROTOCOL_VERSION}. Install a version that does.")
        abilities = hello.get("agentCapabilities") or {}
        self.sees_images = bool((abilities.get("promptCapabilities") or {}).get("image"))
        return abilities

    async def _reopen(self, session_id: str, abilities: dict[str, Any]) -> bool:
        methods = []
        # Resuming spares a replay of the conversation, but Qwen Code offers it and then refuses it.
        if "resume" in (abilities.get("sessionCapabilities") or ()):
            methods.append("session/resume")
        if abilities.get("loadSession"):
            methods.append("session/load")
        for method in methods:
            with suppress(AgentError):
                await self.request(method, sessionId=session_id, **self._place)
                return True
        return False

    async def request(self, method: str, **params: Any) -> dict[str, Any]:
        try:
            return await self._connection.send_request(method, params) or {}
        except RequestError as error:
            if error.code == _SIGNED_OUT:
                raise AgentError(f"{self.name} is not signed in. {self._launch.how_to_sign_in}") from None
            said = brief(self._mask(f"{error} {json.dumps(error.data) if error.data else ''}"), 1000)
            raise self.failure(f"reported an error ({said})", "Reply to try again, or use !new first.") from None
        except ConnectionError:
            self.gone = True
            raise await self._why_gone() from None

    async def cancel(self) -> None:
        with suppress(ConnectionError):
            await self._connection.send_notification("session/cancel", {"sessionId": self.session_id})

    async def dismiss(self) -> int | None:
        """Gives it a moment to save its session and exit. Its exit code, if it did."""
        await self._lines.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_SECONDS):
                return await self._process.wait()
        return None

    def failure(self, what: str, remedy: str = "Reply to try again.") -> AgentError:
        if self.refused_hosts:
            remedy += f" It could not reach {', '.join(self.refused_hosts)} (STEERBOT_ALLOWED_HOSTS)."
        words = self._log_tail.decode(errors="replace").strip()
        return AgentError(f"{self.name} {what}. {remedy}" + (f"\nIts log ends:\n{words}" if words else ""))

    async def _why_gone(self) -> AgentError:
        if self._lines.overflowed:
            return self.failure(f"sent a message of over {MAX_OUTPUT_BYTES >> 20} MiB")
        code = await self.dismiss()
        if code == _NOT_FOUND and not self.session_id:
            return self.failure("was not found in the sandbox", self._launch.how_to_install)
        return self.failure("closed its connection" if code is None else f"exited with code {code}")

    async def _keep_log_tail(self) -> None:
        """Whole lines only, since part of a secret would not be masked."""
        while chunk := await self._process.stderr.read(2**16):
            self._log_tail += chunk
            if len(self._log_tail) > _LOG_TAIL_BYTES:
                self._log_tail = self._log_tail[-_LOG_TAIL_BYTES:].partition(b"\n")[2]

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Any:
        if self.listener and method in ("session/update", "session/request_permission"):
            return await self.listener(method, params)
        if not is_notification:
            raise RequestError.method_not_found(method)
        return None
