"""`web_fetch` of a service's URL, which passes the same gate as a command's request."""

import asyncio
from email.message import Message

from yarl import URL

from bot.core.masking import Mask
from bot.core.text import brief
from bot.services.base import Client
from bot.services.messages import Reply, Request, header
from bot.tools.base import Result, ToolError
from bot.tools.contents import bytes_wanted, result_of
from bot.tools.documents import SNIFFED_BYTES
from bot.tools.fetch import MAX_REDIRECTS, TIMEOUT, host_of, parse_url


async def fetch_from_service(url: URL, client: Client, mask: Mask) -> Result:
    fetching = asyncio.create_task(_follow(url, client))
    overdue = asyncio.create_task(client.outwait(TIMEOUT))
    try:
        await asyncio.wait([fetching, overdue], return_when=asyncio.FIRST_COMPLETED)
        if not fetching.done():
            raise ToolError(f"It was given up, since {overdue.result() or f'it took over {TIMEOUT} s'}.")
    finally:
        fetching.cancel()
        overdue.cancel()
        await asyncio.wait([fetching, overdue])
    url, reply = fetching.result()
    kind = _content_type(header(reply.headers, "content-type"))
    charset = kind.get_content_charset()
    return await result_of(reply.body, name=str(url), content_type=kind.get_content_type(), charset=charset, mask=mask)


async def _follow(url: URL, client: Client) -> tuple[URL, Reply]:
    for _ in range(MAX_REDIRECTS + 1):
        reply = await _get(url, client)
        location = header(reply.headers, "location")
        if reply.status < 300:
            return url, reply
        if reply.status >= 400 or not location:
            raise ToolError(
                f"{host_of(url)} answered {reply.status}: {brief(reply.body.decode(errors='replace'), 500)}"
            )
        url = parse_url(location, url)
        if not client.service_at(str(url)):
            raise ToolError(f"The page redirects to {url}, which is no service. Fetch that to go on.")
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")


async def _get(url: URL, client: Client) -> Reply:
    async with client.ask(Request.to("GET", str(url))) as streamed:
        start = (await streamed.whole(SNIFFED_BYTES)).body
        kind = _content_type(header(streamed.headers, "content-type")).get_content_type()
        wanted = bytes_wanted(start, name=str(url), content_type=kind)
        rest = (await streamed.whole(wanted - len(start))).body
    return Reply(streamed.status, streamed.headers, (start + rest)[:wanted])


def _content_type(value: str) -> Message:
    message = Message()
    message["content-type"] = value
    return message
