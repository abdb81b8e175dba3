"""`steerbot mcp login` and `logout`. The browser may be on another machine, so its last address can be pasted."""

import asyncio
import os
import secrets
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from mcp.client.oauth import OAuthError, PreRegistrationRequiredError, UserAuth
from yarl import URL

from bot.app.configuration import Configuration
from bot.cli.checks import report
from bot.cli.keyboard import read_line
from bot.cli.mcp_check import check_mcp_server
from bot.core.errors import SetupError
from bot.core.text import brief, visible
from bot.store.opening import open_logins
from bot.tools.mcp_oauth import auth_for

LOGIN_SECONDS = 600
_HOST = "127.0.0.1"


async def login(configuration: Configuration, name: str, port: int) -> int:
    try:
        async with _auth(configuration, name) as auth:
            await _authorize(auth, port)
    except PreRegistrationRequiredError as error:
        raise SetupError(
            f"{name} takes only apps that are registered by hand. Register one with the redirect URI "
            f"{error.redirect_uri}, then add this under [mcp.{name}]:\n"
            f'oauth = {{ issuer = "{error.issuer}", client_id = "…", client_secret = "${{NAME_IN_ENV}}" }}'
        ) from None
    except OAuthError as error:
        cause = visible(brief(configuration.mask(f"{error} {error.description or ''}"), 500))
        remedy = f"Try again or, if it takes a key instead, set headers under [mcp.{name}]."
        raise SetupError(f"The login to {name} failed: {cause}\n{remedy}") from None
    print(f"Logged in to {name}. Everyone who may use it through the bot acts as this account.")
    return 0 if report([await check_mcp_server(name, configuration)], configuration.mask) else 1


async def logout(configuration: Configuration, name: str) -> int:
    try:
        async with _auth(configuration, name) as auth:
            had_login = await auth.get_tokens()
            is_revoked = had_login and await auth.delete_tokens()
    except OAuthError as error:
        raise SetupError(f"Cannot log out of {name}: {error}. Check the data folder or database.") from None
    if not had_login:
        print(f"There is no login to {name}.")
    elif is_revoked:
        print(f"Logged out of {name}.")
    else:
        print(f"The login to {name} is deleted here, but the server did not revoke it. Do that in its settings.")
    return 0


@asynccontextmanager
async def _auth(configuration: Configuration, name: str) -> AsyncIterator[UserAuth]:
    servers = configuration.file.mcp
    if name not in servers:
        known = ", ".join(servers) or "none"
        raise SetupError(f"{configuration.settings.config} has no [mcp.{name}]. Its servers are: {known}.")
    if not servers[name].url:
        raise SetupError(f"{name} is a local server, which has no login. Give it its credentials in env.")
    if servers[name].has_own_authorization:
        raise SetupError(f"[mcp.{name}] sets an Authorization header, which is used in place of a login. Remove it.")
    configuration.settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    async with open_logins(configuration.settings) as logins:
        yield auth_for(servers[name], configuration.settings.data_dir, logins)


async def _authorize(auth: UserAuth, port: int) -> None:
    session = secrets.token_hex(16)
    addresses: asyncio.Queue[str] = asyncio.Queue()
    async with _listening(port, addresses) as origin:
        request = await auth.start_authorization(session_id=session, redirect_uri=f"{origin}/{{issuer_hash}}/callback")
        print(f"Open this address and approve:\n\n{request.url}\n")
        print("If the browser then cannot load the page, paste that page's address here.", flush=True)
        if sys.stdout.isatty():  # some browsers block until they are closed
            threading.Thread(target=_open_in_window, args=(request.url,), daemon=True).start()
        pasting = asyncio.create_task(_read_pasted(addresses))
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                while _state_in(address := await addresses.get()) != request.state:
                    print("That address is not the answer to this login. Paste all of it, from http on.", flush=True)
        except TimeoutError:
            raise SetupError(f"Nobody approved within {LOGIN_SECONDS // 60} minutes. Run it again.") from None
        finally:
            pasting.cancel()
    await auth.finish_authorization(address, session_id=session)


@asynccontextmanager
async def _listening(port: int, addresses: asyncio.Queue[str]) -> AsyncIterator[str]:
    async def callback(request: web.Request) -> web.Response:
        addresses.put_nowait(origin + request.raw_path)
        return web.Response(text="You can close this tab. The terminal shows whether the login worked.")

    app = web.Application()
    app.router.add_get("/{issuer}/callback", callback)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, _HOST, port).start()
        except (OSError, OverflowError) as error:
            raise SetupError(f"Cannot listen on port {port} ({error}). Name another with --port.") from None
        origin = f"http://{_HOST}:{runner.addresses[0][1]}"
        yield origin
    finally:
        await runner.cleanup()


async def _read_pasted(addresses: asyncio.Queue[str]) -> None:
    while line := await read_line():
        if address := line.decode(errors="replace").strip().strip("\"'<>"):
            addresses.put_nowait(address if "://" in address else f"http://{address}")


def _state_in(address: str) -> str:
    try:
        return URL(address).query.get("state", "")
    except ValueError:
        return ""


def _open_in_window(url: str) -> None:
    """Without a display, Python would start a text browser on top of this terminal."""
    if sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        webbrowser.open(url)
