"""Turns typed lines into inputs and posts into output. Output still works after `run` has ended."""

import asyncio
import io
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import replace
from typing import TextIO
from uuid import uuid4

from adapters.terminal.plain import MAX_LINE, PlainScreen
from adapters.terminal.text import as_text, buttons_by_word
from bot.chat.adapter import Activity, Limits, Port, Refused, Sent
from bot.chat.console import Console
from bot.core.buttons import Action
from bot.core.drafts import Delta
from bot.core.inputs import TERMINAL, Click, Input, Message, Person, Reaction, ThreadRef
from bot.core.posts import Button, Emoji, Post, notice, plain

_VERDICTS = {"approve": Emoji.APPROVE, "deny": Emoji.DENY, "✅": Emoji.APPROVE, "❌": Emoji.DENY}
_LEAVING = ("quit", "exit")
_RECEIPTS = {Emoji.STORED: "stored", Emoji.READ: "read", Emoji.QUEUED: "queued", Emoji.OVERHEARD: "overheard"}


def _control_word(line: str) -> str:
    """Of a line that is only "/word" or a verdict's emoji. Two buttons' labels end in "now", which may be typed too."""
    match = re.fullmatch(r"[/!](\w+)[.!]?|[/!](steer|interrupt) now|([✅❌])\ufe0f?", line.lower())
    return match[1] or match[2] or match[3] if match else ""


def _is_for_a_live_run(button: Button) -> bool:
    return Action.parse(button.action).verb == "steer"


def _is_no_command(button: Button) -> bool:
    """Stop is one too, but it marks a card as live."""
    return Action.parse(button.action).verb not in ("pause", "resume", "details")


def _without_times(line: str) -> str:
    """So that a ticking clock does not make a card's line new."""
    return re.sub(r"\b(\d+(\.\d+)? ?(ms|s|min|m|h)\b ?|\d+:\d\d\b)+", "", line)


class TerminalAdapter(Console):
    def __init__(
        self,
        name: str = "terminal",
        *,
        interactive: bool | None = None,
        stdin: TextIO | None = None,
        stdout: TextIO | None = None,
    ) -> None:
        stdin = stdin or sys.stdin or io.StringIO()
        stdout = stdout or sys.stdout
        if interactive is None:
            interactive = stdin.isatty() and stdout.isatty() and os.environ.get("TERM") != "dumb"
        self.name = name
        self.interactive = interactive
        self.thread = ThreadRef(name, uuid4().hex, TERMINAL, direct=True)
        self.person = Person("terminal", os.environ.get("USER") or "user")
        self.limits = Limits(
            max_size=1_000_000,
            card_interval=0.1,
            streams=True,
            stop_hint="Type to steer; Ctrl-C or /stop stops." if interactive else "Type /stop to stop.",
            approve_hint="Type /approve or /deny.",
        )
        if interactive:
            from adapters.terminal.live import LiveScreen

            self._screen: PlainScreen = LiveScreen(stdin, stdout)
        else:
            self._screen = PlainScreen(stdin, stdout)
        self._port: Port
        self._running = asyncio.Event()
        self._keys: asyncio.Queue[bool] = asyncio.Queue()  # True asks for a stop, False leaves
        self._activity: Activity = "idle"
        self._approval = ""
        self._posts: dict[str, Post] = {}
        self._printed: dict[str, set[str]] = {}
        self._typed: dict[str, str] = {}

    async def run(self, port: Port) -> None:
        self._port = port
        port.connected()
        async with asyncio.TaskGroup() as group:
            reader = group.create_task(self._screen.read(self._enter, self.interrupt))
            reader.add_done_callback(lambda _: self._keys.put_nowait(False))
            self._running.set()
            while await self._keys.get():
                await self.type("stop")
            reader.cancel()

    async def type(self, line: str) -> None:
        await self._running.wait()
        self.show(f"> {line}")
        await self._enter(line)

    def show(self, text: str) -> None:
        with suppress(OSError):  # `send` is what reports a closed output
            self._screen.note(text)

    def interrupt(self) -> None:
        """Ctrl-C."""
        self._keys.put_nowait(self._activity != "idle")

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        sent = Sent(uuid4().hex, time.time())
        await self.edit(thread, sent.id, post)
        if post.kind == "approval":
            self._approval = sent.id
        return sent

    async def edit(self, thread: ThreadRef, message_id: str, post: Post) -> None:
        if post.kind == "notice" and not self.stays:
            post = replace(post, buttons=tuple(filter(_is_for_a_live_run, post.buttons)))
        post = replace(post, buttons=tuple(filter(_is_no_command, post.buttons)))
        before = self._posts.get(message_id)
        self._posts[message_id] = post
        self._pin_cards()
        is_live_card = self._screen.live and post.kind == "card"
        if post == before or (is_live_card and post.buttons):
            return
        # A scrollback cannot be edited, so an edit shows as the lines that it adds.
        lines = as_text(post).splitlines()
        printed = self._printed.get(message_id, set())
        gist = _without_times if post.kind == "card" and post.buttons else str
        if printed and not is_live_card:
            lines = [line for line in lines if gist(line) not in printed]
            post = replace(post, blocks=(plain("\n".join(lines)),), buttons=())
        self._printed[message_id] = printed.union(lines, map(gist, lines))
        try:
            if lines:
                await self._screen.print(post)
        except OSError as error:
            raise Refused(f"Cannot write to standard output: {error}.") from error

    async def delete(self, thread: ThreadRef, message_id: str) -> None:
        self._posts.pop(message_id, None)
        self._pin_cards()

    async def react(self, message_id: str, emoji: Emoji) -> None:
        if text := self._typed.get(message_id):
            await self._tell(f"{emoji} {_RECEIPTS.get(emoji, 'noted')}: {text}")

    async def whisper(self, message: Message, text: str) -> None:
        await self._tell(text)

    async def show_activity(self, thread: ThreadRef, activity: Activity) -> None:
        self._activity = activity

    def show_delta(self, thread: ThreadRef, delta: Delta) -> None:
        self._screen.stream(delta)

    async def _tell(self, text: str) -> None:
        """As `show`, but a full pipe holds up only the caller, and the run can still be stopped."""
        with suppress(OSError):
            await self._screen.print(notice(text))

    def _pin_cards(self) -> None:
        """A card is live for as long as it has a button; its last state has none."""
        self._screen.pin("\n".join(as_text(it) for it in self._posts.values() if it.kind == "card" and it.buttons))

    async def _enter(self, line: str) -> None:
        await self._running.wait()
        if len(line.rstrip("\n")) > MAX_LINE:
            await self._tell(
                f"Not sent: a line may have {MAX_LINE:,} characters. Put the text in a file of the project."
            )
            return
        line = line.strip()
        word = _control_word(line)
        is_bare_farewell = line.lower().rstrip(".!()") in _LEAVING and self._activity != "waiting"  # or it may answer
        if word in _LEAVING or is_bare_farewell:
            self._keys.put_nowait(False)
        elif word in _VERDICTS and self._approval:
            await self._submit(Reaction(self._approval, self.person, _VERDICTS[word], time.time()))
        elif word in _VERDICTS:
            await self._tell(f"Nothing has asked for approval yet, so {line} did nothing.")
        elif word and (action := self._action(word)):
            await self._submit(Click(action, self.person, time.time()))
        elif line:
            await self._submit(self._message(line))

    def _action(self, word: str) -> str | None:
        newest_first = map(buttons_by_word, reversed(self._posts.values()))
        return next((buttons[word].action for buttons in newest_first if word in buttons), None)

    def _message(self, text: str) -> Message:
        message = Message(self.thread, uuid4().hex, self.person, text, time.time(), names_bot=True)
        self._typed[message.id] = " ".join(text[:50].split()) + ("…" if len(text) > 50 else "")
        return message

    async def _submit(self, item: Input) -> None:
        try:
            if reply := await self._port.submit(item):
                await self.send(self.thread, reply, "")
        except Exception as error:  # the person must hear of any failure, and keep their input line
            await self._tell(f"That was not taken in: {str(error) or repr(error)}")
