"""The real engine and store in a simulated world, in which the process can die at any commit, send or call."""

import asyncio
import itertools
import logging
import math
import random
import sqlite3
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from bot.config.secrets import Masker
from bot.core.buttons import action
from bot.core.channel_rules import ChannelRules
from bot.core.errors import SteerbotError
from bot.core.events import PostDropped
from bot.core.files import Loss
from bot.core.firings import Firing, Report
from bot.core.inputs import PREVIEW, Click, Deletion, Message, Person, Previews, Quote, Reaction, Shortcut
from bot.core.policy import Budget, Policy
from bot.core.spec import RunSpec, UndoJob
from bot.core.tenure import Tenure
from bot.engine.engine import Engine
from bot.engine.shared import DAY, Shared
from bot.run import jobs
from bot.run.builtin import BuiltInDriver
from bot.run.profile import Profile
from bot.run.runner import RunSetup
from bot.slots import Slots
from bot.store import database
from tests.proof.agent import Agent, whim
from tests.proof.chat import ALLOWED, PEOPLE, SECRET, THREAD, Chat, MemoryAdapter
from tests.proof.controls import Controls
from tests.proof.ledger import Ledger
from tests.proof.promises import WORD, Promises
from tests.proof.services import Services
from tests.proof.simulation import Loop, MortalJournal

WAIT_TIMEOUT = 900
SHUTDOWN_SECONDS = 25
# Its limits are low enough to be reached.
_POLICY = Policy(max_steers=3, max_waiting=6, wait_timeout=WAIT_TIMEOUT, budget=Budget(steps=15, daily_cost=100))
_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None
_REDELIVERY_SECONDS = 3
_FAR_AHEAD = 10**9
_UNNOTICED = 0.5  # seconds for which only the clock says that a lease is lost
_PATIENCE = 60  # the engine's, with a connection that is down


def _at_any_length(world, request):
    """As `whim`, but some answers take several messages, or a file."""
    if world.next_tool and request.tools and not world.calm:
        tool, world.next_tool = world.next_tool, ""
        if tool == "looks":
            return "", [("look", {"what": world.name("act")}) for _ in range(3)], False
        arguments = {"tasks": ["one part", "another"]} if tool == "delegate" else {"what": world.name("act")}
        return "", [(tool, arguments)], False
    text, calls, cut_off = (world.name("answer"), [], False) if world.answer_lines else whim(world, request)
    if text.startswith("answer") and not world.calm:
        lines = world.answer_lines or world.chance.choice((1, 1, 1, 200, 700))
        world.answer_lines = 0
        text = "\n".join([text, *(f"{text} line {number}" for number in range(1, lines))])
    return text, calls, cut_off


MASKER = Masker({}, [SECRET])


class Life:
    """One process. Once it is `dead`, nothing that it does reaches the disk, the platform, the model or a tool."""

    def __init__(self, world):
        self.world = world
        self.born = world.now
        self.dead = False
        self.replaced_at = None
        self.tenure = Tenure(THREAD.platform, _FAR_AHEAD if world.is_shared else math.inf, world.loop.time)
        self.shut_down_at = None
        self.engine = None
        self.connection = None
        self.allowed = world.policy.allowed
        self.slots = Slots(1)
        self.room = Slots(1)
        self._agent = Agent(self)
        self._terminated = asyncio.Event()
        self.task = world.loop.create_task(self._live())

    async def _live(self):
        world = self.world
        database.prepare(world.folder / database.FILE_NAME)
        with closing(sqlite3.connect(world.folder / database.FILE_NAME, isolation_level=None)) as db:
            shared = Shared(
                journal=MortalJournal(db, self),
                workspaces=self._agent,
                clock=world.loop,
                mask=MASKER,
                resolve=self._resolve,
                slots=self.slots,
                retention_seconds=90 * DAY,
            )
            self.engine = Engine(shared)
            with suppress(SteerbotError):
                async with self.engine.attach(MemoryAdapter(self), self.policy()) as port:
                    await self._serve(port)
        if self.replaced_at:
            world.promises.need(5, world.now < self.replaced_at + _UNNOTICED + 1, "a replaced leader lingered")

    @property
    def has_crashed(self):
        """A leader that has lost its lease can still reach the database, until the next one begins."""
        return self.dead and self.replaced_at is None

    def attempts(self, what):
        self.world.promises.need(5, self.replaced_at is None, f"a leader that had lost its lease began {what}")

    def policy(self):
        """Where the channel has rules of its own, only they keep strangers out."""
        world = self.world
        if world.rules == ChannelRules():
            return replace(world.policy, allowed=self.allowed)
        rules = replace(world.rules, allowed_users=self.allowed, approvers=world.approvers)
        return replace(world.policy, allowed=("*",), approvers=("*",), channels={THREAD.channel: rules})

    async def _serve(self, connection):
        self.connection = connection
        connection.replace_policy(self.policy())
        await connection.run()
        await self.world.lag()
        self.world.connect()
        async with self.tenure.lasting():
            await self._terminated.wait()
        self.shut_down_at = self.world.now
        await self.engine.shut_down(SHUTDOWN_SECONDS)
        self.tenure.check()
        self.world.promises.shut_down(self.shut_down_at, SHUTDOWN_SECONDS)
        self.world.shutdowns += 1
        self.world.end_life()

    def _resolve(self, ref, spec):
        profile = Profile(self._agent, self._agent.tools, self._agent, MASKER, services=Services(self), room=self.room)
        if isinstance(spec.job, UndoJob):
            return RunSetup(profile, partial(jobs.undo, job=spec.job))
        return RunSetup(profile, partial(jobs.task, driver=BuiltInDriver()))

    def terminate(self):
        """SIGTERM."""
        self._terminated.set()

    def live_state(self):
        """The engine's own, unless the process is dead, or the thread is not in memory or is in mid-write."""
        thread = self.connection._threads.peek(THREAD) if self.connection and not self.dead else None
        return thread.stored.state if thread and thread.stored.is_stored else None

    def reach(self, side, kind):
        world = self.world
        if not self.dead:
            world.points[side, kind] += 1
            if world.doom == (side, kind, world.points[side, kind]):
                world.disaster()
            if world.awaited == (side, kind):
                world.loop.stop()


class World:
    """People's actions take effect `late` seconds afterwards, and time passes only in `run`."""

    def __init__(
        self,
        seed=0,
        mode="steer",
        approver=None,
        script=None,
        joined_later=False,
        is_paced=False,
        is_shared=False,
        **rules,
    ):
        self.is_shared = is_shared  # the database is across a network, and the lease can be lost
        self.lost_files = None  # until the engine has told of it
        self.seen = Counter()
        self.is_paced = is_paced
        self.next_tool = ""  # if set, the next reply calls it
        self.answer_lines = 0  # if set, the next reply is an answer of that length
        script = script or _at_any_length
        self.joined_later = joined_later
        self.loop, self.chance, self.script = Loop(), random.Random(seed), script
        self.approvers = tuple(approver.split()) if approver else ()
        self.chat, self.ledger, self.trace = Chat(), Ledger(self), []
        self.promises, self.controls = Promises(self), Controls(self)
        self.rules = ChannelRules(**rules)
        self.controls.saved(self.rules)
        self.faults, self.points = Counter(), Counter()
        self.doom = self.awaited = None
        self.disaster = self.crash  # what happens at the point of doom
        self.calm = self.online = self.cut_off = False
        self.downtime = self.crashes = self.shutdowns = 0
        self._serial, self._deliveries, self._trouble, self._offline_since = itertools.count(1), {}, 0, self.now
        self._exit = ExitStack()
        self.folder = Path(self._exit.enter_context(tempfile.TemporaryDirectory(dir=_MEMORY)))
        self.policy = replace(_POLICY, allowed=ALLOWED, busy_mode=mode, approvers=self.approvers)
        log, handler = logging.getLogger("bot"), logging.Handler(logging.WARNING)
        handler.emit, here = self._logged, threading.get_ident()
        handler.addFilter(lambda record: record.thread == here)
        self._exit.callback(setattr, log, "propagate", log.propagate)
        self._exit.callback(log.removeHandler, handler)
        log.addHandler(handler)
        log.propagate = False
        self.life = Life(self)
        self._supervisor = self.loop.create_task(self._supervise())
        self.run(1)

    def close(self):
        self._supervisor.cancel()
        self.crash()
        with self._exit, closing(self.loop):
            self.loop.run_until_complete(asyncio.sleep(_PATIENCE))
            assert not asyncio.all_tasks(self.loop), "The engine does not shut down."

    def _logged(self, record):
        if not self.life.dead:
            self.note("log", record.getMessage())
            unexpected = record.exc_info and not isinstance(record.exc_info[1], SteerbotError)
            self.promises.need(
                6, not unexpected, f"the engine tripped: {unexpected and logging.Formatter().format(record)}"
            )

    @property
    def now(self):
        return self.loop.now()

    def note(self, what, detail=""):
        self.trace.append((self.loop.time(), what, detail))

    def name(self, kind):
        return f"{kind}{next(self._serial)}x"

    async def lag(self):
        await asyncio.sleep(self.chance.choice((0.001, 0.001, 0.004, 0.02)))

    def duration(self):
        return 0.01 if self.calm else self.chance.choice((0.002, 0.03, 0.03, 0.3, 0.3, 2, 20))

    def fails(self, fault):
        if self.faults[fault] <= 0:
            return False
        self.faults[fault] -= 1
        self.note("fault", fault)
        if fault in ("read", "write"):
            self._trouble = self.now
        return True

    def trouble_since(self, at):
        """Whether catching up may have failed since then."""
        return self._trouble >= at or (not self.online and self.now - self._offline_since >= _PATIENCE)

    def run(self, seconds, until=None):
        """Lets time pass, but no further than a point such as ("before", "tool"). Raises `Broken`."""
        self.awaited, timer = until, self.loop.call_later(seconds, self.loop.stop)
        self.loop.run_forever()
        self.awaited = timer.cancel()
        self.promises.after_step(self.life.live_state())
        for broken in self.promises.broken[:1]:
            broken.add_note("\n".join(f"{at:9.3f} {what} {str(detail)[:200]}" for at, what, detail in self.trace[-80:]))
            raise broken

    async def _supervise(self):
        while True:
            await asyncio.wait([self.life.task])
            await asyncio.sleep(self.downtime)
            self.note("start")
            self.life = Life(self)

    def crash(self):
        if not self.life.dead:
            self.note("CRASH")
            self.crashes += 1
            self.end_life()
            self.life.task.cancel()

    def lose_lease(self):
        """As after a freeze: the process goes on where it was, and no timer has told it yet."""
        life = self.life
        if not life.dead:
            self.note("LEASE LOST")
            self.seen["lost leases"] += 1
            life.tenure.until, life.replaced_at = 0, self.now
            self.loop.call_later(_UNNOTICED, lambda: life.tenure.holds)
            self.end_life()

    def lose_files(self):
        self.note("files lost")
        if not self.lost_files:
            self.lost_files = Loss(f"{self.name('node')} has gone.", since=self.now)
            self.promises.files_lost()

    def fill_machine(self, seconds):
        """Other threads' commands leave no room for that long."""
        self.note("machine full")
        self.life.room.resize(0)
        self.loop.call_later(seconds, self.life.room.resize, 1)

    def fill_disk(self, seconds):
        """No write succeeds for that long, in this process or the next."""
        self.note("disk full")
        self.faults["write"] = math.inf
        self.loop.call_later(seconds, self.faults.pop, "write", None)

    def end_life(self):
        self.life.dead = True
        self.disconnect()

    def shut_down(self):
        self.note("SIGTERM")
        self.life.terminate()

    def revoke(self, who):
        """It takes effect at the next start."""
        self.note("revoked", who)
        self.policy = replace(self.policy, allowed=tuple(id for id in ALLOWED if id != who))
        self.promises.revoke(who)

    def save_rules(self, **changes):
        """As the operator does, in steerbot.toml."""
        self.note("saved", changes)
        self.rules = replace(self.rules, **changes)
        self.controls.saved(self.rules)
        if self.life.connection and not self.life.dead:
            self.loop.call_soon(self.life.connection.replace_policy, self.life.policy())

    def connect(self):
        if self.life.connection and not (self.online or self.cut_off or self.life.dead):
            self.note("connected")
            self._trouble = self.now if self.trouble_since(self.now) else self._trouble
            self.online = True
            self.loop.call_soon(self.life.connection.connected)

    def blip(self, seconds):
        """The connection drops and is resumed. Nobody wrote meanwhile, and nothing was on its way."""
        life = self.life
        if not self.online or self._deliveries:
            return
        self.disconnect()
        self.run(seconds)
        if self.life is life and not life.dead:
            self.note("resumed")
            self._trouble = self.now if self.trouble_since(self.now) else self._trouble
            self.online = True
            self.loop.call_soon(life.connection.resumed)

    def disconnect(self):
        if self.online:
            self.note("disconnected")
            self.online, self._offline_since = False, self.now
            self.loop.call_soon(self.life.connection.disconnected)
        for task, item in self._deliveries.items():
            self.promises.missed.setdefault(item, self.now)
            task.cancel()

    def deliver(self, item, late=0):
        self.note("sent", item)
        self.loop.run_until_complete(asyncio.sleep(0))  # no two inputs have the same time
        if not self.online:
            self.promises.missed.setdefault(item, self.now)
            return
        task = self.loop.create_task(self._deliver(item, late))
        self._deliveries[task] = item
        task.add_done_callback(self._deliveries.pop)

    async def _deliver(self, item, late):
        while True:
            await asyncio.sleep(late)
            with suppress(SteerbotError), self.promises.delivery(item):
                self.life.connection.heard()
                await self.life.connection.submit(item)
                return
            late = _REDELIVERY_SECONDS

    def say(self, text, who="alice", late=0, **fields):
        """A `{}` in the text becomes a word that no other message has."""
        id, text = self.name("message"), text.format(self.name("word"))
        message = Message(THREAD, id, PEOPLE[who], text, self.now, has_earlier=self.joined_later, **fields)
        self._write(message, late)
        return message

    def edit(self, message, text, late=0):
        if not WORD.search(text := text.format(self.name("word"))):
            self.promises.owed.discard(message.id)
        self._write(replace(message, text=text, edited_at=self.now), late)

    def _write(self, message, late):
        self.chat.messages[message.id] = message
        self.promises.written(message)
        self.deliver(message, late)

    def delete(self, message, late=0):
        del self.chat.messages[message.id]
        self.promises.owed.discard(message.id)
        self.deliver(Deletion(message.id), late)

    def react(self, target, emoji, who="alice", late=0):
        self.chat.reactions.append(Reaction(target, PEOPLE[who], emoji, self.now))
        self.deliver(self.chat.reactions[-1], late)

    def hand_over(self, who="alice", late=0):
        """From the menu of another bot's alert. Like a click, it is lost if the bot is not there to take it."""
        alert = Message(THREAD, self.name("alert"), Person("alertbot", "alertbot", bot=True), "It broke.", self.now)
        self.deliver(Shortcut(self.name("shortcut"), PEOPLE[who], self.now, alert), late)

    def report(self):
        """As a webhook does. Its sender gives up if the bot does not take it."""
        report = Report("a webhook", "More has come.", f"{self.name('word')} {SECRET}")
        firing = Firing(self.name("event"), PEOPLE["alice"], RunSpec(), "Look.", "An event.", report)

        async def fire(engine):
            with suppress(SteerbotError):
                await (await engine.thread(THREAD)).fire(firing)

        if self.online:
            self.loop.create_task(fire(self.life.engine))

    def unfurl(self, message, late=0):
        self.deliver(Previews(message.id, (Quote(PREVIEW, f"{self.name('preview')} {SECRET}"),)), late)

    def click(self, pressed, who="alice", late=0):
        self.deliver(Click(pressed, PEOPLE[who], self.now), late)

    def cooperate(self):
        self.respond_to_prompts()
        if self.controls.is_paused:
            self.say("!resume")

    def respond_to_prompts(self):
        """Approves and answers what the thread shows as open. Nobody reacts twice to one prompt."""
        for prompt in [shown for shown in self.chat.shown if shown.open]:
            if prompt.post.buttons:
                self.click(prompt.post.buttons[0].action)
            else:
                for who in self.promises.approvers()[: self.rules.approvals]:
                    if who not in self.promises.ticked(prompt):
                        self.react(prompt.id, "✅", who)

    def come_to_rest(self, one_more=False):
        """The faults end and people cooperate. Without a stop, a time-out or a restart, all work must finish."""
        self.note("coming to rest")
        self.faults.clear()
        if self.rules.max_daily_cost:
            self.save_rules(max_daily_cost=0)
        self.doom, self.calm, self.cut_off = None, True, False
        self.connect()
        self.run(SHUTDOWN_SECONDS + self.downtime + 70)  # the longest back-off
        for _ in range(60):
            if self.ledger.thread.status == "idle" and not self.ledger.thread.withheld:
                break
            self.cooperate()
            if self.ledger.thread.withheld:
                self.click(action("send", "", THREAD))
            if self.ledger.thread.status == "kept":
                self._run_parked()
            self.run(5)
        self.promises.need(6, self.ledger.thread.status == "idle", "the thread does not come to rest")
        if one_more:  # it also shows the model whatever joined the history just before a stop
            self._take_one_more()
        self.promises.at_rest()
        self.run(0)

    def _run_parked(self):
        if self.ledger.of_kind(PostDropped):  # the platform may have refused the notice that has the button
            self.click(action("run", str(self.now), THREAD))
        for button in [button for button in self.chat.buttons if button.label == "Run"][-1:]:
            self.click(button.action)

    def _take_one_more(self):
        answers = len(self.chat.of_kind("answer"))
        self.say("{}", names_bot=True)
        self.run(5)
        self.promises.need(6, len(self.chat.of_kind("answer")) == answers + 1, "the next message got no answer")
