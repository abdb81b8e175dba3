"""Files to and from Slack, and its transcripts of clips. The token goes to Slack's own file hosts alone."""

import asyncio
import html
import io
import re
from dataclasses import replace
from typing import BinaryIO

import aiohttp
from yarl import URL

from adapters.slack.api import Api, Json, SlackRefused, failure, reaching_slack
from bot.chat.adapter import Refused
from bot.chat.files import SILENCE_SECONDS, read_upload, write_chunks
from bot.core.inputs import Attachment
from bot.core.posts import Upload

# Enterprise Grid redirects from the first to the others.
FILE_HOSTS = ("https://files.slack.com/", "https://files-origin.slack.com/", "https://files-edge.slack.com/")
TRANSCRIPT_PAUSES = (1.0, 2.0, 4.0)  # seconds between looks at a clip that Slack is still working on
_MAX_REDIRECTS = 3
_UPLOAD_TIMEOUT = aiohttp.ClientTimeout(total=120)
_DOWNLOAD_TIMEOUT = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
_SERVED_AS_HTML = ("", "text/html", "application/vnd.slack-docs")  # the last is a canvas
_SIGN_IN_PAGE = "Slack asked for a sign-in instead of giving the file. Check that the app may read it (files:read)."
_CUE = re.compile(r"-->.*\n((?:.+\n?)+)")


def is_on_slack(url: str) -> bool:
    return url.startswith(FILE_HOSTS)


def attachment_of(file: Json) -> Attachment:
    """Slack Connect gives only an id; `Files.described` has the rest."""
    return Attachment(
        name=str(file.get("name") or file.get("title") or file["id"]),
        url=file.get("url_private") or "",
        size=file.get("size") or 0,
        media_type=file.get("mimetype") or "",
        id=file["id"],
        is_speech=file.get("subtype") in ("slack_audio", "slack_video"),
    )


class Files:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def described(self, file: Attachment) -> Attachment:
        return file if file.url or not file.id else attachment_of(await self._info(file.id))

    async def upload(self, files: tuple[Upload, ...], *, channel: str, root: str | None) -> str:
        """The steps of the SDK's `files_upload_v2`, each with our error handling. Returns the first file's id."""
        ids = [await self._send_bytes(file) for file in files]
        listed = [{"id": id, "title": file.name} for id, file in zip(ids, files, strict=True)]
        await self._api.call("files.completeUploadExternal", files=listed, channel_id=channel, thread_ts=root)
        return ids[0]

    async def download(self, file: Attachment, into: BinaryIO) -> None:
        if "files:read" not in self._api.me.scopes:  # Slack would answer 200 with its login page
            raise SlackRefused("the download", "missing_scope")
        file = await self.described(file)
        if not self._may_have_token(file.url):
            raise Refused("That file is not stored in Slack. Upload the file itself instead of a link to it.")
        for _ in range(_MAX_REDIRECTS + 1):
            location = await self._fetch(file, into)
            if location is None:
                return
            if not self._may_have_token(location):
                break
            file = replace(file, url=location)
        raise Refused(_SIGN_IN_PAGE)

    async def transcript(self, file: Attachment) -> str:
        info = await self._info(file.id)
        for pause in TRANSCRIPT_PAUSES:
            if _transcription(info).get("status") != "processing":
                break
            await asyncio.sleep(pause)
            info = await self._info(file.id)
        if _transcription(info).get("status") != "complete":
            return ""
        preview = _transcription(info).get("preview") or {}
        if preview.get("content") and not preview.get("has_more"):
            return str(preview["content"])
        if not info.get("vtt"):
            return ""
        captions = io.BytesIO()
        await self.download(Attachment("captions", info["vtt"], size=0, media_type="text/vtt"), captions)
        return await asyncio.to_thread(_spoken, captions.getvalue().decode(errors="replace"))

    async def _info(self, file_id: str) -> Json:
        file: Json = (await self._api.call_patiently("files.info", file=file_id))["file"]
        return file

    def _may_have_token(self, url: str) -> bool:
        return is_on_slack(url) or url.startswith(f"{URL(self._api.client.base_url).origin()}/")

    async def _fetch(self, file: Attachment, into: BinaryIO) -> str | None:
        """Returns where Slack redirects to, if it does. aiohttp would follow that without the token."""
        headers = {"Authorization": f"Bearer {self._api.client.token}"}
        request = self._api.require_session().get
        with reaching_slack():
            async with request(file.url, headers=headers, timeout=_DOWNLOAD_TIMEOUT, allow_redirects=False) as response:
                if "Location" in response.headers and 300 <= response.status < 400:
                    return str(response.url.join(URL(response.headers["Location"])))
                if response.status != 200:
                    raise failure("the download", status=response.status, headers=response.headers)
                size = await write_chunks(response.content.iter_any(), into)
        is_unexpected_page = response.content_type == "text/html" and file.media_type not in _SERVED_AS_HTML
        if is_unexpected_page and size != file.size:
            raise Refused(_SIGN_IN_PAGE)
        return None

    async def _send_bytes(self, file: Upload) -> str:
        content = await read_upload(file)
        if not content:
            raise Refused(f"Slack does not accept empty files, and {file.name} is empty.")
        slot = await self._api.call("files.getUploadURLExternal", filename=file.name, length=len(content))
        session = self._api.require_session()
        with reaching_slack():
            async with session.post(slot["upload_url"], data=io.BytesIO(content), timeout=_UPLOAD_TIMEOUT) as response:
                response.raise_for_status()
        return str(slot["file_id"])


def _transcription(info: Json) -> Json:
    return info.get("transcription") or {}


def _spoken(captions: str) -> str:
    """The words in a WebVTT file."""
    cues = _CUE.findall(captions.replace("\r\n", "\n"))
    lines = [line.removeprefix("- ") for cue in cues for line in cue.splitlines()]
    return html.unescape(re.sub(r"<[^<>]*>", "", " ".join(lines))).strip()
