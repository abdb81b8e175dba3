"""Breaks each promise on purpose, by patching the engine, to show that the shuffled schedules notice."""

from unittest.mock import patch

from bot.chat import courier
from bot.core.events import MessageMoved
from bot.core.policy import Policy
from bot.core.rules import calls, prompts, runs
from bot.engine.catchup import CatchUp
from bot.engine.session import Session
from tests.proof.promises import Broken
from tests.proof.test_schedules import explore


def _drop_unread(tx, entries):
    for entry in entries:
        tx.emit(MessageMoved(entry.id, "withdrawn"))


async def _find_nothing(*arguments):
    return None


def _nothing(*arguments, **options):
    return False


# The promise, the fault, and the attribute that is replaced.
BREAKS = [
    (1, "a stop drops unread messages", runs, "park", _drop_unread),
    (2, "a steer holds no call", calls, "steer_holds", _nothing),
    (3, "anyone may approve", Policy, "may_approve", lambda policy, person, requester: True),
    (3, "a follow-up leaves an approval in force", prompts, "ask_again", _nothing),
    (4, "a stop cancels nothing", Session, "unless", lambda self, condition=_nothing: self.thread.unless(condition)),
    (5, "a doubtful post is not looked up", courier, "look_up", _find_nothing),
    (5, "tools do not wait for catch-up", CatchUp, "behind", _nothing),
    (6, "a run's end leaves calls without results", calls, "abandon", _nothing),
    (6, "a run keeps its slot", Session, "leave_slot", _nothing),
]


def bite(owner, name, replacement, schedules=2_000):
    """What the schedules found broken, if anything."""
    with patch.object(owner, name, replacement):
        try:
            explore(schedules)
        except Broken as broken:
            return broken
    return None
