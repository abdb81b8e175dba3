"""A thread made of nothing but the rules, and the states that the tables are played in."""

from dataclasses import replace

from bot.core import events as e
from bot.core.buttons import Action
from bot.core.commands import parse_command
from bot.core.effects import Effect
from bot.core.fold import replay
from bot.core.inputs import Attachment, Click, Message, Person, Reaction, ThreadRef
from bot.core.policy import Policy
from bot.core.posts import notice
from bot.core.rules import calls, controls, destinations, endings, inbox, notes, prompts, routing
from bot.core.state import MAIN, Thread
from bot.core.transaction import Transaction

REF = ThreadRef("test", "1", "c")
PEOPLE = {name: Person(name, name.title()) for name in ("alice", "bob", "carol", "mallory")}
POLICY = Policy(allowed=("alice", "bob", "carol"), max_steers=2, approve_hint="React ✅ or ❌.")
FILE = Attachment("log.txt", "https://files.test/1", 3)


class Table:
    """Each action happens a second after the last, and returns the events that it caused."""

    def __init__(self, ref=REF, joined_later=False, **policy):
        self.tx = Transaction(Thread(ref), replace(POLICY, **policy), now=0)
        self.notes = Transaction(Thread(ThreadRef("test", "#c", "c")), POLICY, now=0)
        self.joined_later = joined_later
        self.messages = []

    @property
    def thread(self):
        return self.tx.thread

    def play(self, rule):
        self.tx.now += 1
        before = len(self.tx.records)
        self.reply = rule(self.tx)
        assert replay(self.thread.ref, self.tx.records) == self.thread
        return [record.event for record in self.tx.records[before:]]

    def say(self, text, who="alice", **fields):
        fields = {"at": self.tx.now + 1, "has_earlier": self.joined_later} | fields
        self.messages.append(Message(self.thread.ref, f"m{len(self.messages)}", PEOPLE[who], text, **fields))
        return self.deliver(self.messages[-1])

    def edit(self, message, text, **fields):
        return self.deliver(replace(message, text=text, edited_at=self.tx.now + 1, **fields))

    def deliver(self, message):
        """As intake does."""
        command, received = parse_command(message.text), routing.to_be_routed(self.thread, message)
        reply = None
        destination = command and received and destinations.of_command(self.thread, message, command)
        if destination == "channel notes":
            reply = notice(notes.run_command(self.notes, command, received))
        elif destination == "channel triggers":
            reply = notice("The channel's schedules")
        return self.play(lambda tx: routing.route(tx, message, reply))

    def delete(self, message):
        return self.play(lambda tx: inbox.delete(tx, message.id))

    def react(self, emoji, who="alice", on="prompt"):
        return self.play(lambda tx: controls.react(tx, Reaction(on, PEOPLE[who], emoji, tx.now)))

    def click(self, label, who="alice"):
        buttons = [button for post in posts(self.events) for button in post.buttons]
        pressed = [button.action for button in buttons if button.label.startswith(label)][-1]
        return self.play(lambda tx: controls.click(tx, Action.parse(pressed), Click(pressed, PEOPLE[who], tx.now)))

    @property
    def events(self):
        return [record.event for record in self.tx.records]

    def texts(self, fate):
        return [entry.text for entry in self.thread.entries(fate)]

    def read(self):
        """As the run does before a model call."""
        ids = tuple(entry.id for entry in [*self.thread.entries("aside"), *self.thread.unread()] if not entry.read_by)
        self.play(lambda tx: tx.emit(e.Told(MAIN, "", ids)))

    def end(self, outcome="completed"):
        return self.play(lambda tx: endings.end(tx, endings.Ending(outcome, "The answer.")))

    def ask(self, options=("Red", "Blue")):
        self.play(lambda tx: prompts.pose(tx, f"asked at {tx.now}", MAIN, prompts.Choice("Which?", options)))
        self._deliver_prompt()

    def request_approval(self, grant=""):
        self.play(lambda tx: calls.plan(tx, MAIN, "deploy", "{}", "prod"))
        call = self.thread.unfinished_calls()[-1]
        self.play(lambda tx: prompts.request_approval(tx, call, prompts.Evidence(grant=grant)))
        self._deliver_prompt()

    def admit(self):
        call = self.thread.unfinished_calls()[-1]
        self.play(lambda tx: calls.admit(tx, call.plan.id, Effect.IRREVERSIBLE, gated=True))
        return self.reply

    def _deliver_prompt(self):
        self.play(lambda tx: tx.emit(e.PageSent(tx.run.prompt.id, "prompt", tx.now, last=True)))


def posts(events):
    return [event.post for event in events if isinstance(event, e.PostQueued)]


def said(events):
    return "\n".join(post.text for post in posts(events))


def whispered(events):
    return [(event.to.id, event.text) for event in events if isinstance(event, e.Whispered)]


def fate(events):
    """Of the one message that arrived: where it ended up, or "-" if none was stored."""
    fates = [event for event in events if isinstance(event, e.MessageReceived)]
    assert len(fates) <= 1
    fates += [event for event in events if isinstance(event, e.MessageMoved) and fates and event.id == fates[0].id]
    return fates[-1].fate if fates else "-"


def in_state(state, **options):
    """Alice has given a task, and the run has read it."""
    table = Table(**options)
    table.say("the task", names_bot=True)
    table.read()
    match state:
        case "idle":
            table.end()
        case "question":
            table.ask()
        case "approval":
            table.request_approval()
        case "stopping":
            table.say("stop")
        case "capped":
            table.say("first steer")
            table.say("second steer")
            table.read()
        case "muted":
            table.say("!mute")
        case "queue" | "interrupt":
            table.say(f"!mode {state}")
        case _:
            assert state == "working"
    return table


def cells(text):
    """Each cell of a table of words, with its row's and its column's heading. A row's heading ends at "|"."""
    header, *rows = (line.partition("|") for line in text.strip().splitlines())
    return [
        (name.strip(), column, cell)
        for name, _, row in rows
        for column, cell in zip(header[2].split(), row.split(), strict=True)
    ]
