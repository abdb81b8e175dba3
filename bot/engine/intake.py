"""Finds the thread that an input belongs to, checks who sent it, and stores and routes it in one transaction."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, assert_never

from bot.chat.adapter import Refused, Unreachable
from bot.chat.budget import Urgency
from bot.core import reports
from bot.core.buttons import Action, action
from bot.core.commands import Command, parse_command
from bot.core.errors import StoreError
from bot.core.events import MessageReceived
from bot.core.inputs import Click, Deletion, Input, Message, Reaction, SlashCommand, ThreadRef
from bot.core.posts import APPROVING, DENYING, Button, Emoji, Post, notice
from bot.core.rules import commands, controls, routing
from bot.core.text import brief

if TYPE_CHECKING:
    from bot.engine.link import Link

_MEANINGFUL = (*APPROVING, *DENYING, Emoji.STOP)
_ABOUT_RUNS = ("stop", "status")
_RUNS_LISTED = 10


async def submit(link: "Link", item: Input) -> Post | None:
    match item:
        case Message():
            await _message(link, item)
        case Deletion():
            if ref := await link.engine.journal.thread_of(link.adapter.name, item.message_id):
                thread = await link.thread(ref)
                await thread.transact(lambda tx: routing.withdraw(tx, item.message_id), durable=True)
        case Reaction():
            await _reaction(link, item)
        case Click():
            pressed = Action.parse(item.action)
            thread = await link.thread(ThreadRef(link.adapter.name, pressed.thread_id, ""))
            reply = await thread.transact(lambda tx: controls.click(tx, pressed, item), durable=True)
            return notice(reply) if reply else None
        case SlashCommand():
            return await _slash_command(link, item)
        case _:
            assert_never(item)
    return None


async def _message(link: "Link", message: Message) -> None:
    addressed = routing.is_addressed(message)
    if message.author.bot or not (addressed or await link.knows(message.thread)):
        return
    command = parse_command(message.text)
    if not link.policy.allows(message.author):
        if addressed or command:
            await _refuse(link, message)
        return
    clean = link.engine.clean
    quotes = [replace(quote, text=clean(quote.text)) for quote in message.quotes if link.policy.may_quote(quote.author)]
    message = replace(message, text=clean(message.text), quotes=tuple(quotes))
    thread = await link.thread(message.thread)
    reply = None
    if command is None:
        await link.room.recorded("question", message.thread.key)
    elif routing.is_new(thread.state, message):
        received = MessageReceived(message.id, message.author, message.text, message.at, "command")
        at_top_level = thread.state.since is None and not (message.has_earlier or message.thread.direct)
        if command.name in commands.FOR_THE_CHANNEL:
            reply = await _change_memories(link, message.thread.channel, command, received)
        elif command.name in _ABOUT_RUNS and at_top_level:
            reply = await _in_channel(link, message.thread.channel, command, received)
    try:
        await thread.transact(lambda tx: routing.route(tx, message, reply), durable=True)
    except StoreError:
        link.catch_up.fell_behind(thread)  # or a ✅ that comes after a lost "wait" would run
        raise


def refusal_mark(link: "Link", message: Message) -> str:
    """Names the time of a person's latest refused message, which catch-up must not run once they are allowed."""
    return f"refused {link.adapter.name} {message.author.id}"


async def _refuse(link: "Link", message: Message) -> None:
    async def tell() -> None:
        whisper = partial(link.adapter.whisper, message, reports.not_allowed(message.author))
        with suppress(Refused, Unreachable):
            await link.room.budget.spend("whisper", message.thread, Urgency.ANSWER, whisper)

    async with link.refusing:
        told = await link.engine.journal.mark(refusal_mark(link, message))
        await link.engine.journal.advance_mark(refusal_mark(link, message), message.at)
    if told is None:
        link.tasks.spawn(tell())


async def _reaction(link: "Link", reaction: Reaction) -> None:
    if reaction.author.bot or reaction.emoji not in _MEANINGFUL:
        return
    find = partial(link.engine.journal.thread_of, link.adapter.name, reaction.message_id)
    if not (ref := await find()):
        recorded = await link.room.recorded("card" if reaction.emoji == Emoji.STOP else "approval")
        if not (ref := await find()) and not recorded:
            raise Unreachable("A reaction may be on a message that is still being posted.")
    if ref:
        thread = await link.thread(ref)
        await thread.transact(lambda tx: controls.react(tx, reaction), durable=True)


async def _slash_command(link: "Link", slash: SlashCommand) -> Post:
    if not link.policy.allows(slash.author):
        return notice(reports.not_allowed(slash.author))
    text = "!" + (link.engine.clean(slash.text).strip().lstrip("!/") or "help")
    received = MessageReceived(slash.id, slash.author, text, slash.at, "command", names_bot=True)
    command = parse_command(text)
    if command is None or command.name == "help":
        return notice(reports.help_text())
    if command.name in commands.FOR_THE_CHANNEL:
        return await _change_memories(link, slash.channel, command, received)
    if ref := slash.thread:
        thread = await link.thread(ref)
        reply = await thread.transact(lambda tx: routing.route_slash(tx, ref, command, received), durable=True)
        return notice(reply or f"Taken: {brief(text)}")
    if command.name in _ABOUT_RUNS:
        return await _in_channel(link, slash.channel, command, received, live=True)
    return notice(f"That works inside a run's thread. Reply there with {brief(text)}")


async def _change_memories(link: "Link", channel: str, command: Command, received: MessageReceived) -> Post:
    journal = await link.channel_journal(channel)
    return notice(await journal.transact(lambda tx: commands.change_memories(tx, command, received), durable=True))


async def _in_channel(
    link: "Link", channel: str, command: Command, received: MessageReceived, *, live: bool = False
) -> Post:
    """Stops the caller's runs in the channel, or else lists everyone's. A `live` one cannot predate any of them."""
    lines: list[str] = []
    buttons: list[Button] = []
    stopped = 0
    for ref in await link.engine.journal.live_threads_in(link.adapter.name, channel):
        thread = await link.thread(ref)
        if not (run := thread.state.run):
            continue
        if command.name == "stop" and run.start.requester.id == received.author.id:
            stop = replace(received, at=max(received.at, run.start.requested_at)) if live else received
            rule = partial(routing.route_slash, ref=ref, command=command, message=stop)
            objection = await thread.transact(rule, durable=True)
            stopped += 0 if objection else 1
        else:
            number = len(lines) + 1
            lines.append(f"{number}. {reports.state_of(run)}: {reports.purpose(thread.state, run)}")
            buttons.append(Button(f"Stop {number}", action("stop", run.id, ref), "danger"))
    if stopped:
        return notice("Stopping your run." if stopped == 1 else f"Stopping your {stopped} runs.")
    if not lines:
        return notice("Nothing is running in this channel.")
    return notice(f"Runs in this channel:\n{reports.listed(lines, _RUNS_LISTED)}", *buttons[:_RUNS_LISTED])
