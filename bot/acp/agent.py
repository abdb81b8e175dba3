"""One agent's process in the sandbox, and the protocol spoken with it. Whatever goes wrong there is an `AgentError`."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from bot.acp.presets import SETTINGS_FILE, Launch
from bot.core.errors import SteerbotError
from bot.core.text import brief
from bot.workspace.base import MAX_OUTPUT_BYTES, SEED, Process, Workspace

START_SECONDS = 60
EXIT_SECONDS = 1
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
        self._process, self.overflowed = process, False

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


class Agent:
    def __init__(self, process: Process, launch: Launch, folder: str) -> None:
        self.name, self.session_id, self.refused_hosts = launch.argv[0], "", process.refused_hosts
        self.can: dict[str, Any] = {}
        self.gone = False
        self.listener: Callable[[str, dict[str, Any]], Awaitable[Any]] | None = None
        self._process, self._launch, self._lines = process, launch, _Lines(process)
        self._place = {"cwd": folder, "mcpServers": []}
        self._connection, self._last_words = Connection(self._handle, self._lines), b""

    @classmethod
    @asynccontextmanager
    async def start(cls, workspace: Workspace, launch: Launch) -> AsyncIterator[Self]:
        """Its whole process tree is dead when the block ends."""
        if not workspace.confined:
            raise AgentError(
                "An external agent can act without asking, so it needs a sandbox. Install bubblewrap, Podman or Docker."
            )
        argv = ["/bin/sh", "-c", _FURNISH, "sh", *launch.argv]
        async with workspace.spawn(argv, env=launch.env, hosts=launch.hosts, seed=launch.seed) as process:
            agent = cls(process, launch, workspace.inside)
            listening = asyncio.create_task(agent._keep_last_words())
            try:
                yield agent
            finally:
                listening.cancel()
                await agent._connection.close()

    async def open_session(self, earlier: str = "") -> None:
        """The earlier one if the agent still has it, or else a new one."""
        try:
            async with asyncio.timeout(START_SECONDS):
                hello = await self.request("initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities={})
                if hello.get("protocolVersion") != PROTOCOL_VERSION:
                    raise AgentError(f"{self.name} does not speak ACP {PROTOCOL_VERSION}. Install a version that does.")
                self.can = hello.get("agentCapabilities") or {}
                # Resuming spares a replay of the conversation, but Qwen Code offers it and then refuses it.
                ways = {"resume": "resume" in (self.can.get("sessionCapabilities") or ())}
                ways["load"] = bool(self.can.get("loadSession"))
                for way in (way for way, offered in ways.items() if offered and earlier):
                    with suppress(AgentError):
                        await self.request(f"session/{way}", sessionId=earlier, **self._place)
                        self.session_id = earlier
                        return
                self.session_id = (await self.request("session/new", **self._place))["sessionId"]
        except TimeoutError:
            raise self.failure(f"did not start in {START_SECONDS} s", "Check that its command speaks ACP.") from None

    async def request(self, method: str, **params: Any) -> dict[str, Any]:
        try:
            return await self._connection.send_request(method, params) or {}
        except RequestError as error:
            if error.code == _SIGNED_OUT:
                raise AgentError(f"{self.name} is not signed in. {self._launch.how_to_sign_in}") from None
            said = brief(f"{error} {json.dumps(error.data) if error.data else ''}", 1000)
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
        words = self._last_words.decode(errors="replace").strip()
        return AgentError(f"{self.name} {what}. {remedy}" + (f"\nIts log ends:\n{words}" if words else ""))

    async def _why_gone(self) -> AgentError:
        if self._lines.overflowed:
            return self.failure(f"sent a message of over {MAX_OUTPUT_BYTES >> 20} MiB")
        code = await self.dismiss()
        if code == 127 and not self.session_id:
            return self.failure("was not found in the sandbox", self._launch.how_to_install)
        return self.failure("closed its connection" if code is None else f"exited with code {code}")

    async def _keep_last_words(self) -> None:
        """Whole lines only, since part of a secret would not be masked."""
        while chunk := await self._process.stderr.read(2**16):
            words = self._last_words + chunk
            self._last_words = words if len(words) <= 1000 else words[-1000:].partition(b"\n")[2]

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Any:
        if self.listener and method in ("session/update", "session/request_permission"):
            return await self.listener(method, params)
        if not is_notification:
            raise RequestError.method_not_found(method)
        return None
