"""Breaks each promise on purpose, by patching the engine, to show that the shuffled schedules notice."""

import asyncio
from unittest.mock import patch

from bot.chat.client import ChatClient
from bot.core.errors import StoreError
from bot.core.events import MessageMoved
from bot.core.policy import Policy
from bot.core.rules import budget, calls, hearing, parking, pausing, prompts, protection, runs, withholding, writes
from bot.core.tenure import Tenure
from bot.engine import connection
from bot.engine.thread_chat import ThreadChat
from bot.run.context import RunContext
from bot.run.losses import Losses
from bot.run.slot import Slot
from bot.store import appending, stop_notes
from bot.store.thread import StoredThread
from bot.tools.background import Background
from tests.proof.promises import Broken
from tests.proof.test_schedules import explore


def _drop_unread(tx, entries):
    for entry in entries:
        tx.emit(MessageMoved(entry.id, "withdrawn"))


async def _find_nothing(*arguments):
    return None


async def _give_up(*arguments):
    raise StoreError("No reply.")


def _nothing(*arguments, **options):
    return False


async def _spare_at_the_end(background, reason, kill_all=Background.kill_all):
    if reason != "the run ended":
        await kill_all(background, reason)
    for process in background.running:
        asyncio.get_running_loop().call_later(5, process.task.cancel)


async def _altered(thread, key, value=StoredThread.value):
    data = await value(thread, key)
    return data if data.startswith(b"what: ") else data + b" and more"


def _despite_a_pause(rule):
    def broken(tx, *arguments, **options):
        run, pause = tx.run, tx.run.pause
        run.pause = None
        try:
            return rule(tx, *arguments, **options)
        finally:
            run.pause = pause

    return broken


async def _spare_at_a_change(background, reason, kill_all=Background.kill_all):
    if "protected" not in reason:
        await kill_all(background, reason)


def _by_anyone(tx, path, by, at):
    return "" if path in tx.thread.protections else "It is not protected."


def _one_is_enough(policy, given, requester):
    return int(not any(policy.may_approve(person, requester) for person in given))


def _deaf_to_stops(context, or_when=_nothing):
    return context.thread.cancel_when(or_when)


def _lets_a_read_follow(tx, id, *, gated, turn_away=calls._turn_away):
    """As if only the first of the reads that run together met the gate."""
    batch = tx.thread.contexts[tx.run.calls[id].plan.context].batch
    place = next((index for index, call in enumerate(batch) if call.plan.id == id), 0)
    follows_a_read = not tx.run.stop and [call.plan.tool for call in batch[place - 1 : place + 1]] == ["look"] * 2
    return not follows_a_read and turn_away(tx, id, gated=gated)


def _only_participants_steer(thread, message):
    return not message.names_bot and message.author.id not in thread.participants


class _NeverBehind(ThreadChat):
    """Only the run is misled. The engine still catches up, so that no other promise breaks first."""

    is_behind = _nothing
    catch_up = _find_nothing


# The promise, the fault, and the attribute that is replaced.
BREAKS = [
    (1, "a stop drops unread messages", parking, "park", _drop_unread),
    (2, "a steer holds no call", calls, "steer_holds", _nothing),
    (2, "only the first of several reads heeds a steer", calls, "_turn_away", _lets_a_read_follow),
    (2, "a colleague's reply is only overheard", hearing, "is_overheard", _only_participants_steer),
    (2, "a pause is not stored", pausing, "pause", lambda tx, by, at: ""),
    (2, "a call starts during a pause", calls, "admit", _despite_a_pause(calls.admit)),
    (2, "a write is sent during a pause", writes, "advance", _despite_a_pause(writes.advance)),
    (2, "a protection does not reach the sandbox", protection, "in_force", lambda thread, policy: policy.rules.protect),
    (2, "background processes outlive a new protection", Background, "kill_all", _spare_at_a_change),
    (2, "anyone lifts a protection", protection, "_objection", _by_anyone),
    (3, "one approval is enough for two", Policy, "approvals_missing", _one_is_enough),
    (6, "a paused run keeps its slot", RunContext, "free_slot_if_paused", _nothing),
    (6, "a channel's daily cost is no limit", budget, "exhausted_in_channel", _nothing),
    (3, "anyone may approve", Policy, "may_approve", lambda policy, person, requester: True),
    (3, "a follow-up leaves an approval in force", prompts, "ask_again", _nothing),
    (2, "a steer holds no write to a service", writes, "_is_steered", _nothing),
    (3, "a write needs no approval", writes, "_needs_approval", _nothing),
    (3, "a write is altered while it waits", StoredThread, "value", _altered),
    (3, "a client's retry is sent too", writes, "retried", lambda thread, fingerprint: None),
    (3, "background processes run beside an approval", RunContext, "end_processes", _find_nothing),
    (4, "background processes outlive their run", Background, "kill_all", _spare_at_the_end),
    (4, "a stop cancels nothing", RunContext, "stoppable", _deaf_to_stops),
    (4, "a stop lets a long answer go on", withholding, "withhold", _nothing),
    (4, "a full disk loses a stop", runs, "stop_made_by", _nothing),
    (4, "a restart loses a stop that found the disk full", stop_notes, "write", _nothing),
    (5, "a doubtful post is not looked up", ChatClient, "look_up", _find_nothing),
    (5, "tools do not wait for catch-up", connection, "ThreadChat", _NeverBehind),
    (5, "calls start during a shutdown", RunContext, "is_shutting_down", False),
    (5, "a leader goes on without its lease", Tenure, "check", _nothing),
    (6, "a write that got no reply is decided again", appending, "_repeat_until_known", _give_up),
    (3, "a call starts on files that are gone", Losses, "hold", _find_nothing),
    (6, "a run's end leaves calls without results", calls, "abandon", _nothing),
    (6, "a run keeps its slot", Slot, "give_back", _nothing),
]


def bite(promise, owner, name, replacement, schedules=2_000):
    """How the schedules found that promise broken, if they did."""
    with patch.object(owner, name, replacement):
        for seed in range(3):  # a fault may break another promise first, which ends the search
            try:
                explore(schedules, seed)
            except Broken as broken:
                if broken.promise == promise:
                    return broken
            else:
                break
    return None
