"""The terminal as its one person sees it: every action is a line typed into the real adapter."""

import asyncio
import io
import os
from pathlib import Path

from adapters.terminal import TerminalAdapter
from adapters.terminal.text import as_text
from bot.core.inputs import ThreadRef
from tests.fakes.stages.base import Seen, Stage


class _Observed(TerminalAdapter):
    """Tells the stage what passes through, since a scrollback has no ids to look up."""

    def __init__(self, stage, stdin):
        super().__init__(stdin=stdin, stdout=stage.output)
        self.stage = stage

    async def run(self, port):
        self.stage.bot = self
        self.stage.changed()
        try:
            await super().run(_Tap(port, self.stage))
        finally:
            if self.stage.bot is self:
                self.stage.bot = None

    async def edit(self, thread, message_id, post):
        await super().edit(thread, message_id, post)
        seen = self.stage.seen.setdefault(message_id, Seen(message_id, thread.id, "", from_bot=True))
        seen.text, seen.buttons = as_text(post), [button.label for button in post.buttons]
        if post.file:
            seen.files = {post.file.name: Path(post.file.path).read_bytes()}
        self.stage.changed()

    async def delete(self, thread, message_id):
        await super().delete(thread, message_id)
        self.stage.seen.pop(message_id, None)
        self.stage.changed()

    async def react(self, message_id, emoji):
        await super().react(message_id, emoji)
        if emoji not in (reactions := self.stage.seen[message_id].reactions):
            reactions.append(str(emoji))
        self.stage.changed()

    async def whisper(self, message, text):
        await super().whisper(message, text)
        self.stage.whispered.append(text)
        self.stage.changed()


class _Tap:
    def __init__(self, port, stage):
        self.port, self.stage = port, stage

    def __getattr__(self, name):
        return getattr(self.port, name)

    async def submit(self, item):
        stage = self.stage
        if hasattr(item, "text"):
            stage.typed = stage.seen[item.id] = Seen(item.id, item.thread.id, item.text)
            stage.changed()
        stage.reply = await self.port.submit(item)
        return stage.reply


class TerminalStage(Stage):
    """Each `mention` or `dm` opens a new thread, as a new terminal would. Only alice is here, and she has no files."""

    name = "terminal"
    channel = "terminal"

    def __init__(self):
        super().__init__()
        self.env, self.ids = {}, {"alice": "terminal"}
        self.output = io.StringIO()
        self.seen, self.whispered = {}, []
        self.bot = self.typed = self.reply = None
        self._threads, self._pending = 0, []

    @property
    def faults(self):
        return ["a control sequence reached the output"] if "\x1b" in self.output.getvalue() else []

    async def start(self):
        read_end, self._write_end = os.pipe()  # left open, so that input does not end
        self._stdin = os.fdopen(read_end)

    async def close(self):
        for task in self._pending:
            task.cancel()
        await asyncio.gather(*self._pending, return_exceptions=True)
        os.close(self._write_end)
        self._stdin.close()

    def adapter(self):
        return _Observed(self, self._stdin)

    async def ready(self):
        await self.until(lambda: self.bot)

    async def mention(self, text, user="alice", files=None, wait=True):
        self._threads += 1
        return await self.say(f"thread-{self._threads}", text, user, files=files, wait=wait)

    async def dm(self, text, user="alice"):
        return await self.mention(text, user)

    async def say(self, thread, text, user="alice", mention=False, to=None, files=None, wait=True):
        assert not files and not to, "a terminal has no attachments and nobody else to address"
        earlier = self.typed
        if wait:
            await self._type(thread, text, user)
        else:
            self._pending.append(asyncio.create_task(self._type(thread, text, user)))
            await self.until(lambda: self.typed is not earlier)
        assert self.typed is not earlier, f"{text!r} did not become a message"
        return self.typed

    async def react(self, message, emoji, user="alice"):
        assert emoji in ("✅", "❌") and message.id == self.bot._approval, "only the latest approval takes reactions"
        await self._type(message.thread, str(emoji), user)

    async def click(self, message, label, user="alice"):
        word = label.split()[0].lower()
        is_option = label != "Stop" and f"/{word} " not in message.text
        await self._type(message.thread, str(message.buttons.index(label) + 1) if is_option else f"/{word}", user)
        return self._private_reply()

    async def slash(self, text, thread=None, user="alice"):
        await self._type(thread or self.bot.thread.id, f"/{text}", user)
        return self._private_reply()

    def posts(self, thread):
        return [seen for seen in self.seen.values() if seen.from_bot and seen.thread == thread]

    def whispers(self, user):
        return self.whispered

    async def _type(self, thread, line, user):
        assert user == "alice", "a terminal has one person"
        self.bot.thread = ThreadRef(self.name, thread, self.channel, direct=True)
        await self.bot.type(line)

    def _private_reply(self):
        if self.reply:
            text = as_text(self.reply)
            return self.seen.pop(next(key for key, seen in reversed(self.seen.items()) if seen.text == text))
        return None
