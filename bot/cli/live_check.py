"""`steerbot doctor --live`: tries in one thread each thing that the bot does on a platform. It calls no model."""

import asyncio
import io
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from bot.chat.adapter import CLOCK_SKEW, Adapter, Echo, Operation, Refused, Sent
from bot.chat.platform import Check
from bot.chat.rate_limits import RateLimiter, Urgency
from bot.cli import live_posts
from bot.core.errors import SteerbotError
from bot.core.inputs import Click, Input, Message, Person, Reaction, ThreadRef
from bot.core.posts import APPROVING, Button, Emoji, Post, Upload, notice

T = TypeVar("T")

CONNECT_SECONDS = 30.0
ECHO_SECONDS = 10.0
PERSON_SECONDS = 120.0
_CALL_SECONDS = 30
_SHARING_PAUSES = (0.5, 1.0, 2.0)  # a platform may show an upload only a moment after it has taken it
_ECHOES: tuple[Echo, ...] = ("post", "edit", "reaction")
_BUTTON = "Press me"
_FILE_BYTES = bytes(range(256))


class Listener:
    """The engine's side of the port. It stores nothing, so the bot's next start finds what people wrote meanwhile."""

    def __init__(self) -> None:
        self.is_connected = False
        self.echoes: set[Echo] = set()
        self.inputs: list[Input] = []
        self._change = asyncio.Event()

    async def until(self, find: Callable[[], T], seconds: float) -> T:
        """What `find` gives once it gives something, or else when the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not find():
                    self._change.clear()
                    await self._change.wait()
        return find()

    async def submit(self, item: Input) -> Post | None:
        self.inputs.append(item)
        self._change.set()
        is_our_click = isinstance(item, Click) and item.action.startswith("check|")
        return notice("Your click arrived." if is_our_click else "I am being checked. Try again in a few minutes.")

    async def knows(self, thread: ThreadRef) -> bool:
        return False

    def connected(self) -> None:
        self.is_connected = True
        self._change.set()

    def heard(self, echo: Echo | None = None) -> None:
        if echo:
            self.echoes.add(echo)
            self._change.set()

    def disconnected(self) -> None:
        self.is_connected = False

    def resumed(self) -> None:
        self.connected()

    def deaf(self) -> None:
        """The echoes show that sooner."""


class LiveCheck:
    def __init__(self, adapter: Adapter, channel: str) -> None:
        self.checks: list[Check] = []
        self.listener = Listener()
        self._adapter = adapter
        self._limiter = RateLimiter(adapter.limits)
        self._thread = ThreadRef(adapter.name, "", channel)
        self._began = time.time() - CLOCK_SKEW

    async def run(self) -> None:
        running = asyncio.create_task(self._adapter.run(self.listener))
        checking = asyncio.create_task(self._check_all())
        try:
            done, _ = await asyncio.wait([running, checking], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except SteerbotError as error:
            self.checks.append(Check("Stay connected", "failed", str(error)))
        finally:
            running.cancel()
            checking.cancel()
            await asyncio.gather(running, checking, return_exceptions=True)

    async def _check_all(self) -> None:
        is_connected = await self.listener.until(lambda: self.listener.is_connected, CONNECT_SECONDS)
        self._note("Connect", is_connected, "no connection", "Check the network and any proxy, then try again.")
        if not is_connected:
            return
        opening = partial(self._adapter.open_thread, self._thread.channel, live_posts.OPENING, _key())
        thread = await self._try("Post in the channel", "send", opening)
        if thread is None:
            return
        self._thread = thread
        await self._check_posts()
        await self._check_files()
        await self._check_echoes()
        await self._check_person()
        with suppress(SteerbotError):
            await self._call("status", partial(self._adapter.show_activity, thread, "idle"))
            await self._call("send", partial(self._adapter.send, thread, live_posts.closing(self.checks), _key()))

    async def _check_posts(self) -> None:
        adapter = self._adapter
        thread = self._thread
        key = _key()
        card = await self._try("Post a card", "send", partial(adapter.send, thread, live_posts.CARD, key))
        if adapter.limits.has_indicator:
            await self._try("Show activity", "status", partial(adapter.show_activity, thread, "working"))
        for subject, post in live_posts.samples(adapter).items():
            await self._send(subject, post)
        if card:
            await self._try("Find its own post in history", "read", partial(self._find, key, card))
            await self._try("Edit", "edit", partial(adapter.edit, thread, card.id, live_posts.EDITED_CARD))
            for emoji in Emoji:
                if not await self._try(f"React {emoji}", "react", partial(self._react, card, emoji), quietly=True):
                    break
            else:
                self.checks.append(Check("Add each reaction", "works"))
        await self._try("Read the thread", "read", partial(adapter.history, thread, 0))
        if doomed := await self._send("Post a notice", notice("This one is about to be deleted.")):
            await self._try("Delete", "delete", partial(adapter.delete, thread, doomed.id))

    async def _react(self, sent: Sent, emoji: Emoji) -> bool:
        await self._adapter.react(sent.id, emoji)
        return True

    async def _find(self, key: str, card: Sent) -> None:
        found = await self._adapter.find(self._thread, live_posts.CARD, key, self._began)
        if found is None or found.id != card.id:
            raise Refused(
                "A post could be repeated after a crash. Let the bot read history, and set this host's clock."
            )

    async def _check_files(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "check.bin")
            await asyncio.to_thread(path.write_bytes, _FILE_BYTES)
            first, *more = (Upload(f"check-{n}.bin", str(path)) for n in range(min(2, self._adapter.limits.max_files)))
            sent = await self._send("Upload", Post("notice", file=first, more_files=tuple(more)))
        if sent:
            await self._try("Download", "download", partial(self._download, sent))

    async def _download(self, sent: Sent) -> None:
        for pause in _SHARING_PAUSES:
            with suppress(Refused):
                await self._download_once(sent)
                return
            await asyncio.sleep(pause)
        await self._download_once(sent)

    async def _download_once(self, sent: Sent) -> None:
        copy = io.BytesIO()
        for file in (await self._adapter.files_of(sent))[:1]:
            await self._adapter.download_to(file, copy)
        if copy.getvalue() != _FILE_BYTES:
            raise Refused("The file did not come back as it was sent. Let any proxy pass the platform's file hosts.")

    async def _check_echoes(self) -> None:
        listener = self.listener
        await listener.until(lambda: listener.echoes >= set(_ECHOES), ECHO_SECONDS)
        for echo in _ECHOES:
            self._note(f"Hear its own {echo}", echo in listener.echoes, "no event", self._adapter.limits.deaf_hint)

    async def _check_person(self) -> None:
        button = Button(_BUTTON, f"check|{_key()}", "primary")
        prompt = await self._send("Post a prompt", replace(live_posts.PROMPT, buttons=(button,)))
        if prompt is None:
            return
        with suppress(SteerbotError):  # it has had its row
            await self._call("react", partial(self._react, prompt, Emoji.APPROVE))
        print(
            f"In the new thread, press “{_BUTTON}” and react ✅ to that message. Waiting {PERSON_SECONDS:g} s.",
            flush=True,
        )
        inputs = self.listener.inputs

        def clicks() -> list[Click]:
            return [each for each in inputs if isinstance(each, Click) and each.action == button.action]

        def reactions() -> list[Reaction]:
            on_prompt = [each for each in inputs if isinstance(each, Reaction) and each.message_id == prompt.id]
            return [each for each in on_prompt if each.emoji in APPROVING]

        await self.listener.until(lambda: clicks() and reactions(), PERSON_SECONDS)
        limits = self._adapter.limits
        self._note("Hear a click", bool(clicks()), "none came", f"If you pressed it: {limits.click_hint}")
        self._note("Hear a reaction", bool(reactions()), "none came", f"If you reacted: {limits.deaf_hint}")
        if reactions():
            await self._try("Read reactions", "reactions", partial(self._read_reactions, prompt))
        people = [click.author for click in clicks()] + [reaction.author for reaction in reactions()]
        for person in people[:1]:
            await self._check_privately(person, prompt)
        closed = replace(live_posts.PROMPT, blocks=live_posts.CLOSED_PROMPT)
        await self._try("Close a prompt", "edit", partial(self._adapter.edit, self._thread, prompt.id, closed))

    async def _read_reactions(self, prompt: Sent) -> None:
        if not await self._adapter.reactions(prompt.id):
            raise Refused("An approval given during an outage would be missed. Leave the ✅ in place, and try again.")

    async def _check_privately(self, person: Person, prompt: Sent) -> None:
        self.checks.append(Check("Know who it was", f"{person.name}, with the id {person.id}"))
        about = Message(self._thread, prompt.id, person, "", prompt.at, has_earlier=True)
        await self._try("Reply privately", "whisper", partial(self._adapter.whisper, about, live_posts.WHISPER))
        await self._send("Mention a person", notice("Thank you.", mentions=(person.id,)))

    async def _send(self, subject: str, post: Post) -> Sent | None:
        return await self._try(subject, "send", partial(self._adapter.send, self._thread, post, _key()))

    async def _call(self, operation: Operation, call: Callable[[], Awaitable[T]]) -> T:
        return await self._limiter.call(operation, self._thread, Urgency.PROMPT, call)

    async def _try(
        self, subject: str, operation: Operation, call: Callable[[], Awaitable[T]], *, quietly: bool = False
    ) -> T | None:
        """Adds a row, though `quietly` only for a failure. An adapter's errors name their own remedy."""
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                result = await self._call(operation, call)
        except SteerbotError as error:
            self.checks.append(Check(subject, "failed", str(error)))
            return None
        except TimeoutError:
            self.checks.append(Check(subject, "no answer", "Check the network, wait a minute and try again."))
            return None
        if not quietly:
            self.checks.append(Check(subject, "works"))
        return result

    def _note(self, subject: str, passed: bool, finding: str, fix: str) -> None:
        self.checks.append(Check(subject, "works") if passed else Check(subject, finding, fix))


def _key() -> str:
    return uuid4().hex[:24]
