"""Reads the files that the bot sends and receives, and fetches only from Discord's own hosts."""

import asyncio
from pathlib import Path

import aiohttp
from yarl import URL

from bot.chat.adapter import Refused, Unreachable
from bot.core.inputs import MAX_FILE_BYTES, Attachment
from bot.core.posts import Upload

_FILE_HOSTS = ("https://cdn.discordapp.com/", "https://media.discordapp.net/")


async def read_upload(file: Upload) -> bytes:
    try:
        return await asyncio.to_thread(Path(file.path).read_bytes)
    except OSError as error:
        raise Refused(f"The copy of {file.name} cannot be read ({error.strerror}). Ask for it again.") from error


async def download(file: Attachment, api_url: str) -> bytes:
    own_hosts = (*_FILE_HOSTS, f"{URL(api_url).origin()}/")
    if not file.url.startswith(own_hosts):
        raise Refused(f"{file.name} is not stored on Discord. Attach the file itself.")
    too_large = Refused(f"{file.name} is over {MAX_FILE_BYTES // 2**20} MiB. Send a smaller file.")
    if file.size > MAX_FILE_BYTES:
        raise too_large
    async with aiohttp.ClientSession() as session, session.get(file.url, allow_redirects=False) as response:
        if response.status != 200:
            is_transient = response.status >= 500 or response.status == 429
            failure = Unreachable if is_transient else Refused
            raise failure(f"Discord did not hand over {file.name} ({response.status}). Attach it again.")
        content = bytearray()
        async for chunk in response.content.iter_any():
            content += chunk
            if len(content) > MAX_FILE_BYTES:
                raise too_large
    return bytes(content)
