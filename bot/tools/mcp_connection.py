"""One connection to an MCP server, opened and closed by one task. A call that fails never cuts another."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bot.config.file import McpServer
from bot.core.masking import Mask
from bot.core.tenure import check_tenure
from bot.tools.base import ToolError
from bot.tools.mcp_isolation import OwnFiles
from bot.tools.mcp_transport import McpTransport

if TYPE_CHECKING:
    import mcp

log = logging.getLogger(__name__)

START_TIMEOUT = 120  # a launcher such as npx may have to download the server first
LIST_TIMEOUT = 5
RELISTEN_SECONDS = 30


class McpConnection:
    def __init__(
        self,
        name: str,
        server: McpServer,
        mask: Mask,
        files: OwnFiles | None,
        on_tools_changed: Callable[[], None] = lambda: None,
    ) -> None:
        self.client: mcp.Client | None = None
        self.tools: list[mcp.types.Tool] | None = None
        self.failure = "it is still starting"
        self.remedy = "Try again later."
        self.transport = McpTransport(name, server, mask, files)
        self._name = name
        self._timeout = server.timeout
        self._on_tools_changed = on_tools_changed
        self._are_tools_stale = False
        self._listing = asyncio.Lock()
        self._calls = 0
        self._is_retired = False
        self._connected_or_failed = asyncio.Event()
        self.task = asyncio.create_task(self._stay_connected(), name=f"mcp-{name}")

    @property
    def takes_calls(self) -> bool:
        is_exposed = self.transport.isolation and not self.transport.isolation.holds()
        return not (self._is_closed or self._is_retired or is_exposed or self.transport.was_fenced_off)

    @property
    def _is_closed(self) -> bool:
        return self.task.done() or self.task.cancelling() > 0

    def close(self) -> None:
        if not self._is_closed:  # a second cancellation would interrupt the SDK while it stops the server
            self.task.cancel()

    def retire(self) -> None:
        """It closes once its calls have finished."""
        self._is_retired = True
        if not self._calls:
            self.close()

    async def wait_for_start(self, seconds: float | None) -> None:
        """Until it is connected, has failed, or the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._connected_or_failed.wait()

    async def refresh_tools(self) -> None:
        """If the server has said that they changed. One that does not answer keeps those that it had."""
        async with self._listing:
            if self._are_tools_stale:
                self._are_tools_stale = False
                try:
                    await self._try_to_list()
                except asyncio.CancelledError:
                    self._are_tools_stale = True  # one run's stop must not keep the news from all others
                    raise

    async def call(self, tool: str, arguments: dict[str, Any]) -> "mcp.types.CallToolResult":
        if self.client is None:
            raise ToolError(f"Not run: the MCP server {self._name} is unavailable: {self.failure}. {self.remedy}")
        check_tenure()
        self._calls += 1
        try:
            async with asyncio.timeout(self._timeout):
                return await self.client.call_tool(tool, arguments)
        except Exception as error:
            raise ToolError(await self._after_failure(error)) from None
        finally:
            self._calls -= 1
            if self._is_retired and not self._calls:
                self.close()

    async def _after_failure(self, error: Exception) -> str:
        """Retires the connection if it is of no more use. Returns what the model is told."""
        from mcp.client.oauth import OAuthError

        server = f"MCP server {self._name}"
        if isinstance(error, OAuthError):
            self._is_retired = True  # the next one looks for a new login
            why, remedy = self.transport.explain(error)
            log.warning("The %s refused a call: %s. %s", server, why, remedy)
            return f"Not run: the {server} cannot be used: {why}. {remedy}"
        mask = await self.transport.login_mask()
        if _is_servers_answer(error):
            return f"The {server} answered with an error: {mask(str(error))}"
        has_timed_out = isinstance(error, TimeoutError)
        is_only_slow = has_timed_out and await self._try_to_list()
        self._is_retired |= not is_only_slow
        cause = f"gave no answer in {self._timeout:g} s" if has_timed_out else f"failed ({mask(str(error))})"
        return f"The {server} {cause}. The call may have run; check before repeating it."

    async def _try_to_list(self) -> bool:
        if self.client is None:
            return False
        try:
            async with asyncio.timeout(LIST_TIMEOUT):
                self.tools = await _list_tools(self.client)
        except Exception as error:
            log.warning("The MCP server %s did not list its tools: %s", self._name, self.transport.explain(error)[0])
            return False
        return True

    async def _stay_connected(self) -> None:
        try:
            sdk = await asyncio.to_thread(_import_sdk)
            async with asyncio.timeout(START_TIMEOUT) as starting, AsyncExitStack() as stack:
                transport = await self.transport.open(stack)
                client = await stack.enter_async_context(sdk.Client(transport, message_handler=self._hear, cache=None))
                self.tools = await _list_tools(client)
                starting.reschedule(None)
                listening = asyncio.create_task(self._listen(client))
                stack.callback(listening.cancel)
                self.client = client
                self._connected_or_failed.set()
                isolation = self.transport.isolation
                await (isolation.until_exposed(self.retire) if isolation else asyncio.Future[None]())
                self.client = None
                log.info("The MCP server %s is ended, since a file that it is kept from was replaced.", self._name)
        except Exception as error:
            self.failure, self.remedy = self.transport.explain(error)
            log.warning("The MCP server %s is down. %s The cause: %s", self._name, self.remedy, self.failure)
        finally:
            self.client = None
            self._connected_or_failed.set()

    async def _listen(self, client: "mcp.Client") -> None:
        """Since the protocol of 2026, a server tells of changes only on a stream that the client opens."""
        from mcp.client.subscriptions import ListenNotSupportedError

        offered = client.server_capabilities.tools
        while offered and offered.list_changed:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    self._note_change()  # what changed before the stream opened is not told
                    async for _ in changes:
                        self._note_change()
            except ListenNotSupportedError:
                return
            except Exception as error:
                log.debug("The MCP server %s ended its stream of changes: %s", self._name, type(error).__name__)
            await asyncio.sleep(RELISTEN_SECONDS)

    async def _hear(self, message: object) -> None:
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            self._note_change()

    def _note_change(self) -> None:
        self._are_tools_stale = True
        self._on_tools_changed()


def _import_sdk() -> Any:
    """Slow enough to stall the event loop."""
    import_module("bot.tools.mcp_oauth")
    return import_module("mcp")


async def _list_tools(client: "mcp.Client") -> "list[mcp.types.Tool]":
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _is_servers_answer(error: Exception) -> bool:
    """As against a failure of the connection, which the SDK raises as the same kind."""
    from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError | SessionNotFoundError)
