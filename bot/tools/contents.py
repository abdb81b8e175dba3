"""Turns bytes from elsewhere, such as a download or an MCP server's resource, into text and pictures for a model."""

import asyncio
import codecs
import warnings
from contextlib import suppress

from bot.concurrency import DaemonPool
from bot.core.masking import Mask
from bot.tools import documents
from bot.tools.base import Result, ToolError
from bot.workspace import encodings
from bot.workspace.cuts import MAX_SECRET_BYTES

MAX_TEXT_BYTES = 2_000_000
_NO_TEXT = "[The page has no readable text. It may need JavaScript.]"

# Model calls pass through the default executor, so slow pages must not fill it.
_readers = DaemonPool(2, "read-page")


def bytes_wanted(start: bytes, *, name: str, content_type: str) -> int:
    """How much `result_of` can use of what begins with these `documents.SNIFFED_BYTES`."""
    is_document = documents.kind_of(start, name=_path_of(name), content_type=content_type)
    return documents.MAX_BYTES + 1 if is_document else MAX_TEXT_BYTES + MAX_SECRET_BYTES


async def result_of(data: bytes, *, name: str, content_type: str, charset: str | None = None, mask: Mask) -> Result:
    """`name` is a URL or a file's name, and `content_type` has no parameters. Raises `ToolError`."""
    start = data[: documents.SNIFFED_BYTES]
    if kind := documents.kind_of(start, name=_path_of(name), content_type=content_type):
        document = await documents.read_document(kind, data, name=name)
        text, images = await documents.with_pictures(document.text, document)
        return Result(text, images=images)
    if not charset and encodings.is_binary(start):
        kind = content_type or "binary"
        raise ToolError(f"{name} is {kind}: not text, a picture, PDF, Word or Excel. Download it with the shell.")
    data = data[: MAX_TEXT_BYTES + MAX_SECRET_BYTES]
    reading = _readers.submit(
        _readable_text, data, is_html="html" in content_type, charset=charset, url=name, mask=mask
    )
    text = await asyncio.wrap_future(reading) or "[It is empty.]"
    if len(data) > MAX_TEXT_BYTES:
        text += f"\n\n[Cut after {MAX_TEXT_BYTES:,} bytes.]"
    return Result(text)


def _path_of(name: str) -> str:
    return name.partition("#")[0].partition("?")[0]


def _readable_text(body: bytes, *, is_html: bool, charset: str | None, url: str, mask: Mask) -> str:
    if is_html and not charset and len(body) <= MAX_TEXT_BYTES:
        return _main_text(body, url)  # as bytes, so that its encoding is guessed
    page = _decode_within_limit(body, _encoding(body, charset), mask)
    return _main_text(page, url) if is_html else page


def _encoding(body: bytes, charset: str | None) -> str:
    with suppress(LookupError):
        b"a".decode(charset or "", "replace")
        return codecs.lookup(charset or "").name
    return encodings.form_of_start(body, is_whole=len(body) <= MAX_TEXT_BYTES).encoding


def _decode_within_limit(body: bytes, charset: str, mask: Mask) -> str:
    text = body.decode(charset, "replace").removeprefix("\ufeff")
    if len(body) <= MAX_TEXT_BYTES:
        return text
    excess = len(text) - len(body[:MAX_TEXT_BYTES].decode(charset, "replace"))
    masked = mask(text)
    # Counted from the end, since masking shortens the text, and the download too may have stopped inside a secret.
    return masked[: max(0, len(masked) - excess)]


def _main_text(html: str | bytes, url: str) -> str:
    warnings.filterwarnings("ignore", "SOCKS support")  # printed by the import, about a downloader that we do not use
    import trafilatura

    return trafilatura.extract(html, url, fast=True, output_format="markdown", include_links=True) or _NO_TEXT
