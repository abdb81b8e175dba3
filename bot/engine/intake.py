"""Takes each input to the journal that the rules name, where it is stored and routed in one transaction."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar, assert_never

from bot.chat.adapter import Refused, Unreachable
from bot.chat.client import ChatClient
from bot.chat.rate_limits import Urgency
from bot.concurrency import Tasks
from bot.core import reports
from bot.core.buttons import TRIGGER, Action
from bot.core.commands import Command, parse_command
from bot.core.errors import StoreError
from bot.core.events import MessageReceived
from bot.core.inputs import (
    Click,
    Closure,
    Deletion,
    Input,
    Message,
    Person,
    Previews,
    Reaction,
    Shortcut,
    SlashCommand,
    ThreadRef,
)
from bot.core.masking import masked
from bot.core.policy import Policy
from bot.core.posts import Emoji, Post, notice
from bot.core.rules import (
    channel,
    controls,
    destinations,
    hearing,
    inbox,
    listing,
    notes,
    outbox,
    quoting,
    routing,
    shortcuts,
)
from bot.core.text import brief
from bot.core.transaction import Transaction
from bot.engine.gaps import Gaps
from bot.engine.listing import is_private_thread, list_runs
from bot.engine.shared import LoadThread, Shared, notes_of
from bot.engine.triggering import TriggerPort
from bot.store.thread import StoredThread

T = TypeVar("T")


class Intake:
    def __init__(
        self,
        *,
        shared: Shared,
        policy: Policy,
        client: ChatClient,
        gaps: Gaps,
        load: LoadThread,
        knows: Callable[[ThreadRef], Awaitable[bool]],
        triggers: Callable[[], TriggerPort],
        tasks: Tasks,
    ) -> None:
        self._journal = shared.journal
        self._mask = shared.mask
        self._shared = shared
        self.policy = policy  # the platform's; it is replaced when the settings change
        self._client = client
        self._platform = client.adapter.name
        self._gaps = gaps
        self._load = load
        self._knows = knows
        self._triggers = triggers
        self._tasks = tasks
        self._refusing = asyncio.Lock()

    async def submit(self, item: Input) -> Post | None:
        """Returns the private reply to a click, a slash command or a shortcut."""
        item = masked(item, self._mask)  # before a rule quotes part of it
        match item:
            case Message():
                await self._message(item)
            case Previews():
                await self._in_thread_of(item.message_id, partial(quoting.add_previews, previews=item))
            case Deletion():
                await self._in_thread_of(item.message_id, partial(inbox.delete, message_id=item.message_id))
            case Closure():
                await self._closure(item)
            case Shortcut():
                return notice(await self._shortcut(item))
            case Reaction():
                await self._reaction(item)
            case Click():
                return await self._click(item)
            case SlashCommand():
                return await self._slash_command(item)
            case _:
                assert_never(item)
        return None

    async def was_refused(self, message: Message) -> bool:
        """Catch-up must not run what someone sent before they were allowed."""
        anywhere = f"refused {self._platform} {message.author.id}"  # as earlier releases marked it
        marks = [await self._journal.mark(name) for name in (self._refusal_mark(message), anywhere)]
        return any(message.at <= (mark or 0) for mark in marks)

    async def _message(self, message: Message) -> None:
        if message.author.bot:
            await self._triggers().hear_bot(message)
        message = await self._in_its_own_thread(message)
        in_our_thread = not hearing.is_addressed(message) and await self._knows(message.thread)
        policy = self.policy.in_channel(message.thread.channel)
        match destinations.screen(message, policy, in_our_thread=in_our_thread):
            case "refused":
                await self._refuse(message)
            case "only an approver":
                thread = await self._load(message.thread)
                await thread.transact(lambda tx: controls.hear_approver(tx, message))
            case "taken":
                await self._route(quoting.screened(message, policy))

    async def _in_its_own_thread(self, message: Message) -> Message:
        """A setting can change how a DM is divided into threads, and catch-up would then take old messages for new."""
        home = await self._journal.thread_of(self._platform, message.id) if message.thread.direct else None
        return replace(message, thread=replace(message.thread, id=home.id)) if home else message

    async def _route(self, message: Message) -> None:
        thread = await self._load(message.thread)
        command = parse_command(message.text)
        if command is None:
            await self._client.wait_until_recorded("question", message.thread.key)
        errand = await self._store(thread, partial(routing.route_unless_for_channel, message=message, command=command))
        if errand:
            reply = await self._run_for_channel(message.thread, errand)
            await self._store(thread, partial(routing.route_errand, message=message, errand=errand, reply=reply))

    async def _store(self, thread: StoredThread, rule: Callable[[Transaction], T]) -> T:
        try:
            return await thread.transact(rule, durable=True)
        except StoreError:
            self._gaps.fell_behind(thread)  # or a ✅ that comes after a lost "wait" or ❌ would run
            raise

    async def _run_for_channel(self, ref: ThreadRef, errand: routing.Errand) -> Post:
        command, received = errand.command, errand.received
        if listing.is_asked_by(command):
            return await self._list_runs(received.author) if ref.direct else listing.offer(ref)
        match errand.destination:
            case "channel notes":
                return await self._change_notes(ref.channel, command, received)
            case "channel triggers":
                return self._triggers().listing(ref.channel, command.text, ref)
        return await self._stop_or_list_runs(ref.channel, command, received, is_live=False)

    def _refusal_mark(self, message: Message) -> str:
        return f"refused {self._platform} {message.author.id} {message.thread.channel}"

    async def _refuse(self, message: Message) -> None:
        async with self._refusing:
            last_refused = await self._journal.mark(self._refusal_mark(message))
            await self._journal.advance_mark(self._refusal_mark(message), message.at)
        if last_refused is None:
            self._tasks.spawn(self._tell_not_allowed(message))

    async def _tell_not_allowed(self, message: Message) -> None:
        text = reports.not_allowed(message.author, self.policy.in_channel(message.thread.channel))
        whisper = partial(self._client.adapter.whisper, message, text)
        with suppress(Refused, Unreachable):
            await self._client.call("whisper", message.thread, Urgency.ANSWER, whisper)

    async def _in_thread_of(self, message_id: str, rule: Callable[[Transaction], None]) -> None:
        if ref := await self._journal.thread_of(self._platform, message_id):
            thread = await self._load(ref)
            await thread.transact(rule, durable=True)

    async def _closure(self, closure: Closure) -> None:
        for ref in await self._journal.live_threads_in(self._platform, closure.channel):
            thread = await self._load(ref)
            if closure.thread_id in ("", thread.ref.id):
                await thread.transact(partial(outbox.lose_sight, reason=closure.reason), durable=True)

    async def _shortcut(self, shortcut: Shortcut) -> str:
        policy = self.policy.in_channel(shortcut.target.thread.channel if shortcut.target else "")
        if objection := shortcuts.objection(shortcut, policy):
            return objection
        assert shortcut.target
        thread = await self._load(shortcut.target.thread)
        return await thread.transact(partial(shortcuts.take, shortcut=shortcut, target=shortcut.target), durable=True)

    async def _reaction(self, reaction: Reaction) -> None:
        if destinations.is_meaningful(reaction) and (ref := await self._thread_of(reaction)):
            thread = await self._load(ref)
            await self._store(thread, lambda tx: controls.react(tx, reaction))

    async def _thread_of(self, reaction: Reaction) -> ThreadRef | None:
        if ref := await self._journal.thread_of(self._platform, reaction.message_id):
            return ref
        # A trigger's thread hangs from a message that is none of its own.
        under_it = ThreadRef(self._platform, self._client.adapter.thread_under(reaction.message_id), "")
        if reaction.emoji == Emoji.STOP and await self._knows(under_it):
            return under_it
        all_recorded = await self._client.wait_until_recorded("card" if reaction.emoji == Emoji.STOP else "approval")
        ref = await self._journal.thread_of(self._platform, reaction.message_id)
        if ref is None and not all_recorded:
            raise Unreachable("A reaction may be on a message that is still being posted.")
        return ref

    async def _click(self, click: Click) -> Post | None:
        action = Action.parse(click.action)
        if action.verb == "list":
            return await self._list_runs(click.author)
        if action.verb == TRIGGER:
            return notice(await self._triggers().click(action, click))
        thread = await self._load(ThreadRef(self._platform, action.thread_id, ""))
        if note := notes.proposal(thread.state, action):
            return await self._keep_note(thread, note, action, click)
        reply = await thread.transact(lambda tx: controls.click(tx, action, click), durable=True)
        return notice(reply) if reply else None

    async def _slash_command(self, slash: SlashCommand) -> Post:
        command, received = destinations.read_slash(slash)
        if listing.is_asked_by(command):  # it has only what each run's own channel allows
            return await self._list_runs(slash.author)
        policy = self.policy.in_channel(slash.channel)
        if not policy.allows(slash.author):
            return notice(reports.not_allowed(slash.author, policy))
        typed = brief(f"!{command.name} {command.text}")
        match destination := destinations.of_slash(slash, command):
            case "help":
                return notice(reports.help_text())
            case "channel notes":
                return await self._change_notes(slash.channel, command, received)
            case "channel triggers":
                return self._triggers().listing(slash.channel, command.text, slash.thread)
            case "channel runs":
                return await self._stop_or_list_runs(slash.channel, command, received, is_live=True)
            case "thread":
                assert slash.thread
                thread = await self._load(slash.thread)
                route = partial(routing.route_slash, ref=slash.thread, command=command, received=received)
                return notice(await thread.transact(route, durable=True) or f"Taken: {typed}")
            case "absent":
                return notice(reports.NOT_PRESENT)
            case "nowhere":
                return notice(f"That works inside a run's thread. Reply there with {typed}")
            case _:
                assert_never(destination)

    async def _list_runs(self, person: Person) -> Post:
        return await list_runs(person, shared=self._shared, policy=self.policy, client=self._client, load=self._load)

    async def _change_notes(self, channel_id: str, command: Command, received: MessageReceived) -> Post:
        kept = await self._load(notes_of(self._platform, channel_id))
        return notice(await kept.transact(lambda tx: notes.run_command(tx, command, received), durable=True))

    async def _keep_note(self, thread: StoredThread, note: str, action: Action, click: Click) -> Post | None:
        kept = await self._load(notes_of(self._platform, thread.ref.channel))
        if objection := await kept.transact(lambda tx: notes.keep(tx, note, click), durable=True):
            return notice(objection)
        await thread.transact(lambda tx: notes.announce(tx, action, click), durable=True)
        return None

    async def _stop_or_list_runs(
        self, channel_id: str, command: Command, received: MessageReceived, *, is_live: bool
    ) -> Post:
        threads = [await self._load(ref) for ref in await self._journal.live_threads_in(self._platform, channel_id)]
        stop = partial(channel.stop_own_run, command=command, message=received, is_live=is_live)
        stopping = (thread.transact(stop, durable=True) for thread in threads)
        stopped = await asyncio.gather(*stopping)  # each is tried even if another cannot be stored
        listed = [] if any(stopped) else threads
        private = await asyncio.gather(*(is_private_thread(self._client.adapter, thread.ref) for thread in listed))
        in_sight = [thread.state for thread, is_private in zip(listed, private, strict=True) if not is_private]
        return channel.overview(in_sight, stopped=sum(stopped))
