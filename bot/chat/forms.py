"""Other forms for a post: a long answer as its opening and a file, and a plainer one for whatever was refused."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from bot.chat.client import ChatClient
from bot.chat.pages import paginate
from bot.core.events import Form
from bot.core.masking import Mask
from bot.core.posts import Block, Post, Upload, plain
from bot.core.state import Outgoing

SaveUpload: TypeAlias = Callable[[str, bytes], Awaitable[Upload]]

_MAX_ANSWER_PAGES = 4
_OPENING_SIZE = 3_000
_ROOM_FOR_NOTE = 100


@dataclass(frozen=True, slots=True)
class Rewrite:
    post: Post
    form: Form


class Forms:
    def __init__(self, client: ChatClient, save: SaveUpload, mask: Mask) -> None:
        self._client = client
        self._save = save
        self._mask = mask

    async def shorter(self, outgoing: Outgoing, pages: Sequence[Post]) -> Rewrite | None:
        post = outgoing.post
        is_untouched = outgoing.form == "as written" and not outgoing.pages_sent
        if post.kind != "answer" or not is_untouched or len(pages) <= _MAX_ANSWER_PAGES:
            return None
        text = await asyncio.to_thread(self._mask, post.text)  # a secret may be newer than the post
        file = await self._save("answer.md", text.encode())
        opening, _ = self._split(pages)
        note = plain(f"That is its opening. The whole answer is in {file.name}.")
        return Rewrite(replace(post, blocks=(*opening, note), file=file), "opening")

    async def plainer(self, outgoing: Outgoing, unsent: Sequence[Post]) -> Rewrite | None:
        """For when the first of the `unsent` pages was refused."""
        post = outgoing.post
        if outgoing.original.file or outgoing.form == "file":
            return None
        if outgoing.form == "opening":  # where files are refused, many pages are better than half an answer
            original = await self._client.pages_of(outgoing.original)
            blocks = self._split(original)[1] if unsent[0].file else _blocks_of(original)
            return Rewrite(replace(post, blocks=blocks, file=None), "all pages")
        rest = replace(post, blocks=_blocks_of(unsent), mentions=unsent[0].mentions)
        if any(block.style != "plain" for block in rest.blocks):
            return Rewrite(replace(rest, blocks=tuple(plain(block.text) for block in rest.blocks)), "plain")
        file = await self._save(f"{post.kind}.txt", rest.text.encode())
        needs_a_message = post.is_prompt or post.buttons or rest.mentions
        note = f"This {post.kind} could not be shown as a message, so it is in {file.name}, above."
        if post.kind == "approval":
            note += f" {self._client.limits.approve_hint}"
        return Rewrite(replace(rest, blocks=(plain(note),) if needs_a_message else (), file=file), "file")

    def _split(self, pages: Sequence[Post]) -> tuple[tuple[Block, ...], tuple[Block, ...]]:
        """An answer's opening, and the rest."""
        limits = self._client.limits
        room = min(_OPENING_SIZE, limits.max_size - _ROOM_FOR_NOTE)
        opening, *rest = paginate(pages[0], replace(limits, max_size=room), self._client.adapter.size)
        return opening.blocks, _blocks_of([*rest, *pages[1:]])


def _blocks_of(pages: Sequence[Post]) -> tuple[Block, ...]:
    return tuple(block for page in pages for block in page.blocks)
