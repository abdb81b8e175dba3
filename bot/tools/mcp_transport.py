"""The way to one MCP server: HTTP, or a process that ends with the block, or with the bot."""

import asyncio
import os
import shlex
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, TextIO

from bot.config.file import McpServer
from bot.config.secrets import Masker
from bot.core.masking import Mask
from bot.tools.mcp_isolation import CannotIsolate, Isolation, OwnFiles
from bot.workspace.cuts import MAX_SECRET_BYTES
from bot.workspace.lifeline import Lifeline, current_lifeline

if TYPE_CHECKING:
    import httpx2
    from mcp.client import Transport
    from mcp.client.oauth import UserAuth

MAX_LOGGED_CHARS = 500

# The SDK starts this in a process group of its own. Closing stdin is not enough after `kill -9`: a hung server never
# notices. So a watcher kills the group once the bot ($PPID) or the server ($$) is gone.
_WATCHED = '(while kill -0 $PPID && kill -0 $$; do sleep 1; done; kill -9 0) </dev/null >/dev/null 2>&1 & exec "$@"'


class _StderrTail(asyncio.Protocol):
    """Keeps the end of a server's stderr, which must not reach ours unmasked."""

    _KEPT_BYTES = 8 * MAX_SECRET_BYTES

    def __init__(self) -> None:
        self._data = bytearray()

    def data_received(self, data: bytes) -> None:
        self._data += data
        del self._data[: -self._KEPT_BYTES]

    def text(self, mask: Mask) -> str:
        masked = mask(self._data.decode(errors="replace"))
        if len(self._data) == self._KEPT_BYTES:  # what is kept may begin inside a secret
            masked = masked[MAX_SECRET_BYTES:]
        return masked[-MAX_LOGGED_CHARS:]


class McpTransport:
    def __init__(self, name: str, server: McpServer, mask: Mask, files: OwnFiles | None) -> None:
        self.isolation: Isolation | None = None
        self._name = name
        self._server = server
        self._mask = mask
        self._files = files
        self._stderr = _StderrTail()
        self._login: UserAuth | None = None
        self._tokens: set[str] = set()
        self._hide_tokens = Masker({})
        self._lifeline: Lifeline | None = None

    @property
    def was_fenced_off(self) -> bool:
        """Whether its process was killed at the end of a lease."""
        return self._lifeline is not None and self._lifeline.is_cut

    async def open(self, stack: AsyncExitStack) -> "Transport":
        return await (self._over_http(stack) if self._server.url else self._over_stdio(stack))

    async def login_mask(self) -> Mask:
        """For the tokens of the login, which change too often to be among the bot's known secrets."""
        if self._login:
            from mcp.client.oauth import OAuthError

            with suppress(OAuthError):  # a store that is away must not cost a call its result; what was sent is known
                if tokens := await self._login.get_tokens():
                    self._learn(tokens.access_token, tokens.refresh_token or "")
        return self._hide_tokens

    async def _note_token(self, request: "httpx2.Request") -> None:
        """By the time that the server repeats it, the store may hold its successor."""
        self._learn(request.headers.get("Authorization", "").partition(" ")[2])

    def _learn(self, *tokens: str) -> None:
        if new := set(tokens) - self._tokens:
            self._tokens |= new
            self._hide_tokens.learn({}, new)

    def explain(self, error: BaseException) -> tuple[str, str]:
        """What went wrong, and the remedy."""
        from mcp.client.oauth import AuthorizationRequiredError

        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        section = f"[mcp.{self._name}]"
        stderr = self._stderr.text(self._mask).strip()
        if isinstance(error, AuthorizationRequiredError):
            if self._server.has_own_authorization:
                return "it refused the credential (HTTP 401)", f"Correct the headers under {section}."
            needs_more = error.reason == "insufficient_scope"
            why = f"its login lacks a scope: {error}" if needs_more else "it needs a login (HTTP 401)"
            return why, f"On the bot's machine, run: steerbot mcp login {shlex.quote(self._name)}"
        if isinstance(error, CannotIsolate) or (self.isolation and stderr.startswith("bwrap:")):
            remedy = f"Make bubblewrap work (Linux only), or set isolate = false under {section} if you trust it."
            return f"it cannot be kept from the bot's .env and data folder: {stderr or error}", remedy
        why = f"{self._mask(self._hide_tokens(str(error))) or type(error).__name__} {stderr}".strip()
        if self._server.url:
            return why, f"Check the url and headers under {section}, and that the server is up."
        isolated = " If it needs the bot's data folder, sudo or containers, set isolate = false." * bool(self.isolation)
        return why, f"Check the command and env under {section}.{isolated}"

    async def _over_http(self, stack: AsyncExitStack) -> "Transport":
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        from bot.tools.mcp_oauth import stored_login

        server = self._server
        self._login = await stored_login(server, self._files, stack) if self._files else None
        http = await asyncio.to_thread(  # it reads the certificates
            httpx2.AsyncClient,
            headers=server.headers,
            timeout=httpx2.Timeout(server.timeout, read=None),  # calls have their own time limit
            auth=self._login,
            event_hooks={"request": [self._note_token]} if self._login else {"response": [_fail_if_unauthorized]},
        )
        await stack.enter_async_context(http)
        return streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)

    async def _over_stdio(self, stack: AsyncExitStack) -> "Transport":
        import mcp

        if self._files and self._server.isolate:
            self.isolation = await asyncio.to_thread(Isolation, self._files)
            stack.callback(self.isolation.close)
        prefix = self.isolation.prefix if self.isolation else []
        self._lifeline = current_lifeline()
        fence = f"({self._lifeline.wait_script}; kill -9 0) </dev/null >/dev/null 2>&1 & " if self._lifeline else ""
        arguments = ["-c", fence + _WATCHED, "mcp", *prefix, *self._server.command]
        # The SDK adds only HOME, LOGNAME, PATH, SHELL, TERM and USER to `env`.
        parameters = mcp.StdioServerParameters(command="/bin/sh", args=arguments, env=self._server.env)
        return mcp.stdio_client(parameters, await self._pipe_for_stderr(stack))

    async def _pipe_for_stderr(self, stack: AsyncExitStack) -> TextIO:
        reading, writing = os.pipe()
        stderr = stack.enter_context(os.fdopen(writing, "w"))
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: self._stderr, os.fdopen(reading))
        stack.callback(transport.close)
        return stderr


async def _fail_if_unauthorized(response: "httpx2.Response") -> None:
    """Without a login, the SDK would report a 401 as it does any other status."""
    from mcp.client.oauth import AuthorizationRequiredError

    if response.status_code == 401 and response.request.method == "POST":
        raise AuthorizationRequiredError("HTTP 401")
