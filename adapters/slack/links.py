"""Links to other messages. One is read only if its sender may read it, and quoting it shows it to nobody new."""

import re
from dataclasses import dataclass

from adapters.slack.api import PAGE_SIZE, Api, Json
from adapters.slack.ids import is_direct, ts_of
from adapters.slack.people import People
from bot.core.inputs import Person, ThreadRef

_PERMALINK = re.compile(r"https://[\w.-]+\.slack\.com/archives/(?P<channel>[CDG][A-Z0-9]+)/p(?P<ts>\d{16})\b")
_MAX_MEMBER_PAGES = 4


@dataclass(frozen=True, slots=True)
class Link:
    channel: str
    ts: str


def links_in(text: str) -> list[Link]:
    found = (Link(link["channel"], f"{link['ts'][:10]}.{link['ts'][10:]}") for link in _PERMALINK.finditer(text))
    return list(dict.fromkeys(found))


def link_to(thread: ThreadRef, workspace_url: str) -> str:
    message = "" if thread.id == thread.channel else f"/p{ts_of(thread.id).replace('.', '')}"
    return f"{workspace_url.rstrip('/')}/archives/{thread.channel}{message}"


async def is_public(api: Api, channel: str) -> bool:
    return not is_direct(channel) and not _is_closed((await api.call("conversations.info", channel=channel))["channel"])


class Audiences:
    def __init__(self, api: Api, people: People) -> None:
        self._api = api
        self._people = people

    async def may_all_read(self, source: str, *, here: str, sender: Person) -> bool:
        """Whether everyone in the channel `here` may read the channel `source`. Raises if Slack does not say."""
        if source == here:
            return True
        if is_direct(source):
            return False
        info = (await self._api.call("conversations.info", channel=source))["channel"]
        audience = {sender.id} if is_direct(here) else await self._members(here)
        if len(audience) >= _MAX_MEMBER_PAGES * PAGE_SIZE:  # so there may be more
            return False
        others = (audience | {sender.id}) - await self._members(source) - {self._api.me.user}
        # On Enterprise Grid, a public channel is public only within its own workspace.
        is_ours = info.get("context_team_id", self._api.me.team) == self._api.me.team
        if is_ours and not _is_closed(info):
            return not others or await self._people.are_full_members(others)
        if others or is_direct(here):
            return not others
        # Anyone in the workspace can read a public channel without joining it.
        return _is_closed((await self._api.call("conversations.info", channel=here))["channel"])

    async def may_read(self, channel: str, person: Person) -> bool:
        if is_direct(channel):
            return False
        info = (await self._api.call("conversations.info", channel=channel))["channel"]
        is_ours = info.get("context_team_id", self._api.me.team) == self._api.me.team
        is_open_to_them = is_ours and person.member and not _is_closed(info)
        return is_open_to_them or person.id in await self._members(channel)

    async def _members(self, channel: str) -> set[str]:
        pages = self._api.pages("conversations.members", field="members", max_pages=_MAX_MEMBER_PAGES, channel=channel)
        return {str(member) async for page in pages for member in page}


def _is_closed(channel: Json) -> bool:
    return bool(channel.get("is_private") or channel.get("is_mpim"))
