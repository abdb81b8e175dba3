"""Fetches the files that the bot is sent, and only from Discord's own hosts."""

from typing import BinaryIO

import aiohttp
import discord
from yarl import URL

from bot.chat.adapter import Refused, Unreachable
from bot.chat.files import SILENCE_SECONDS, write_chunks
from bot.core.inputs import Attachment

_FILE_HOSTS = ("https://cdn.discordapp.com/", "https://media.discordapp.net/")
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)


def attachment_of(file: discord.Attachment) -> Attachment:
    return Attachment(
        name=file.filename,
        url=file.url,
        size=file.size,
        media_type=file.content_type or "",
        is_speech=file.is_voice_message(),
    )


def is_on_discord(url: str, api_url: str) -> bool:
    return url.startswith((*_FILE_HOSTS, f"{URL(api_url).origin()}/"))


async def download(file: Attachment, into: BinaryIO, api_url: str) -> None:
    if not is_on_discord(file.url, api_url):
        raise Refused(f"{file.name} is not stored on Discord. Attach the file itself.")
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT) as session,
            session.get(file.url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                is_transient = response.status >= 500 or response.status == 429
                failure = Unreachable if is_transient else Refused
                raise failure(f"Discord did not hand over {file.name} ({response.status}). Attach it again.")
            await write_chunks(response.content.iter_any(), into)
    except (aiohttp.ClientError, OSError) as error:
        raise Unreachable(f"The download from Discord broke off ({type(error).__name__}). Attach it again.") from None
