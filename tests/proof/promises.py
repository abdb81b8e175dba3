"""The first six promises, checked against what people did, the model was sent, the tools ran and the thread shows.

The journal says only what is stored, and when. No check calls one of the engine's rules.
"""

import math
import re
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

from bot.core import events as e
from bot.core.errors import StoreError
from bot.core.inputs import Click, Deletion, Message, Reaction, Shortcut, SlashCommand
from tests.fakes.model_wires import Fault, check_pairing
from tests.proof.chat import ALLOWED, MAX_SIZE, SECRET, text_of
from tests.proof.controls import IN_FLIGHT

WORD = re.compile(r"word\d+x")
_TIME_TO_STOP = 1


class Broken(AssertionError):
    def __init__(self, promise, what):
        super().__init__(f"Promise {promise} is broken: {what}")
        self.promise = promise


@dataclass
class Action:
    tool: str
    run: str
    at: float
    state: str = "running"


class Promises:
    def __init__(self, world):
        self._world, self._chat, self._ledger = world, world.chat, world.ledger
        self.broken = []
        self.actions, self.checkpoints = {}, set()
        self.requests = []  # the people's words in each
        self.words = defaultdict(list)  # of each message, one for each version
        self.owed = set()  # messages that are for the bot, and have not been taken back
        self.missed = {}  # inputs whose event never arrived, and when that became certain
        self.revoked = set()  # people who are off the allow list, or will be at the next start
        self._written = {}
        self._requests = {}  # to services: whether the operator allows each
        self._background = []  # the run and the life of each process
        self._banned = set()  # words that no model may see
        self._open_calls = {}
        self._last_request, self._planned_in = {}, {}
        self._planned_by = {}  # the number of the request, for each call
        self._denied, self._discarded = set(), set()
        self._stopped, self._stop_sent, self._restart_sent = {}, 0, 0
        self.unstored_stops = 0
        self.reads_together = 0
        self._files_lost_at = math.inf  # while the model has not been told
        self._knows_of_losses_from = 0  # the number of the first request since it was
        self._overtaken = set()  # waiting messages that a stop was meant for too
        self._withheld = {}  # long answers that were unsent at a stop, and when that was stored

    def need(self, promise, kept, what):
        if not kept:
            self._world.note("BROKEN", what)
            self.broken.append(Broken(promise, what))

    def running(self):
        return [action for action in self.actions.values() if action.state == "running"]

    def _busy(self, run, since=0):
        has_a_tool = any(action.run == run and action.at >= since for action in self.running())
        return has_a_tool or run in self._open_calls.values() or run in self._runs_with_processes()

    def _runs_with_processes(self):
        """The kernel kills those of a bot that has died."""
        return [run for run, life in self._background if not life.dead]

    @contextmanager
    def background_process(self, life):
        self._background.append(process := (self._ledger.run, life))
        try:
            yield
        finally:
            self._background.remove(process)

    def files_lost(self):
        self._files_lost_at = self._world.now

    def loss_told(self):
        told = any("has gone. Its files are as" in event.text for event in self._ledger.of_kind(e.Told))
        self.need(6, told, "a loss of files was forgotten untold")
        self._files_lost_at, self._knows_of_losses_from = math.inf, len(self.requests)

    def written(self, message):
        words = WORD.findall(message.text)
        self.words[message.id] += words
        self._written[message.id] = message
        if message.author.id in self.revoked:
            return
        if message.author.id not in ALLOWED:
            self._banned.update(words)
        elif message.edited_at is None and (message.names_bot or self._ledger.thread.since is not None):
            self.owed.add(message.id)

    def revoke(self, who):
        self.revoked.add(who)
        self.owed -= {id for id, message in self._written.items() if message.author.id == who}

    def _is_allowed(self, person):
        return person.id in self._world.life.allowed

    @contextmanager
    def delivery(self, item):
        """The body ends normally only if the bot acknowledged `item`."""
        ledger = self._ledger
        run, id = ledger.thread.run, getattr(item, "id", None) or getattr(item, "message_id", None)
        waiting, traceable = id in ledger.thread.inbox, id in ledger.known
        prompt = ledger.thread.answerable_prompt
        life = self._world.life
        try:
            yield
        except StoreError:
            if not life.dead:
                self._holds_if_a_stop(item, traceable)
            raise
        self._told_if_no_approver(item, prompt)
        # An edit that changes a message's kind is a new version, which may have been read or have answered meanwhile.
        versions = [each for each in ledger.fates if each.partition("@")[0] == id]
        unread = waiting and not any(each in ledger.told or ledger.fates[each] == "answer" for each in versions)
        match item:
            case Deletion() if unread:
                self._banned.update(self.words[id])
            case Message():
                self.need(1, id not in self.owed or id in ledger.fates, f"{id} was acknowledged but is not stored")
                if unread and item.edited_at and (words := WORD.findall(item.text)):
                    self._banned.update(self.words[id][: self.words[id].index(words[0])])
            case Shortcut() if self._is_allowed(item.author):
                self.need(1, id in ledger.fates, f"{id} was acknowledged but is not stored")
            case Reaction() | Click() if self._is_allowed(item.author):
                emoji, pressed = getattr(item, "emoji", ""), getattr(item, "action", "")
                if emoji == "❌":
                    self._denied.add(id)
                elif run and run.id == ledger.run and ((emoji == "🛑" and traceable) or f"stop|{run.id}|" in pressed):
                    self._stop(item.at)

    def _holds_if_a_stop(self, item, traceable):
        """It could not be stored, and counts all the same."""
        run = self._ledger.thread.run
        match item:
            case Message(text="stop", edited_at=None) | SlashCommand(text="stop"):
                is_stop = item.id not in self._ledger.fates
            case Reaction(emoji="🛑"):
                is_stop = traceable
            case _:
                return
        if is_stop and self._is_allowed(item.author) and run and not run.stop and run.start.requested_at <= item.at:
            self.unstored_stops += run.id not in self._stopped
            self._stopped.setdefault(run.id, self._world.now)

    def _told_if_no_approver(self, item, prompt):
        is_tick = isinstance(item, Reaction) and item.emoji == "✅"
        was_open = prompt and prompt.opened.kind == "approval" and prompt.closed is None
        if is_tick and was_open and item.message_id == prompt.message_id:
            told = [event.to for event in self._ledger.of_kind(e.Whispered) if event.about == item.message_id]
            counts = item.author.id in prompt.approvals or item.author.id in self.approvers()
            self.need(3, counts or item.author in told, f"{item} met silence")

    def _steers_if_on_the_team(self, event):
        thread = self._ledger.thread
        is_open_to_all = thread.run and not thread.muted and not self._world.joined_later
        if event.fate == "aside" and is_open_to_all and event.source:
            self.need(2, self._written[event.source].opens_with_other, f"{event.id} was only overheard")

    def _may_work(self, what):
        life, run = self._world.life, self._ledger.thread.run
        is_late = life.shut_down_at is not None and life.shut_down_at < self._world.now - IN_FLIGHT
        self.need(5, not is_late, f"{what} began during a shutdown")
        self.need(3, not run or self._is_allowed(run.requester), f"{what} began for someone who has lost access")

    def shut_down(self, began, limit):
        """Called once the engine has finished shutting down."""
        took = self._world.now - began
        self.need(6, took < limit + _TIME_TO_STOP, f"the shutdown took {took} s")
        # What a stop or a steer killed has its result, and what an earlier process left is not this one's.
        for call in self._ledger.thread.acting_calls():
            action = self.actions.get(call.plan.subject)
            was_cut = action and action.state == "killed" and action.at > self._world.life.born
            self.need(5, not was_cut or took >= limit, f"a shutdown killed {call.title} after {took} s")

    def _stop(self, at):
        thread = self._ledger.thread
        self._stop_sent = max(self._stop_sent, at)
        if thread.run and thread.run.start.requested_at <= at:
            self._stopped.setdefault(thread.run.id, self._world.now)
            if at > self._restart_sent:
                self._overtaken |= {each.id for each in thread.entries("steer", "followup") if each.at < at}

    def stored(self, event, together):
        """Called before the ledger takes the event in. `together` is its whole commit."""
        thread = self._ledger.thread
        posts = [text_of(each.post) for each in together if isinstance(each, e.PostQueued)]
        self.need(1, SECRET not in repr(event), f"a secret was stored in {event}")
        match event:
            case e.MessageReceived():
                self._steers_if_on_the_team(event)
                self.need(1, event.id not in self._ledger.fates, f"{event.id} met a second fate")
                self.need(1, event.fate != "aside" or not event.names_bot, f"{event.id} was taken for an aside")
                late = event.at < self._stop_sent
                self.need(4, not late or event.fate not in ("task", "steer"), f"{event.id} outlived a later stop")
                if event.text in ("stop", "!stop"):
                    self._stop(event.at)
                elif event.text.startswith("!restart") and not late:
                    self._overtaken, self._restart_sent = set(), max(self._restart_sent, event.at)
            case e.StopRequested(then="park") if run := thread.run or thread.last_run:
                long = [key for key, outgoing in thread.outbox.items() if len(outgoing.post.text) > MAX_SIZE]
                if run.start.requested_at <= event.at and not (run.stop and run.stop.at > event.at):
                    self._withheld |= dict.fromkeys(long, self._world.now)
            case e.PostsReleased():
                self._withheld = {}
            case e.MessageMoved(fate="task"):
                self.need(4, event.id not in self._overtaken, f"{event.id} was started after a later stop")
            case e.MessageMoved(fate="parked"):
                self._overtaken.discard(event.id)
            case e.MessageMoved(fate="withdrawn") if any("discarded" in post for post in posts):
                self._discarded.add(event.id)
            case e.Told():
                for author in (thread.inbox[id].author for id in event.ids if not thread.inbox[id].read_by):
                    self.need(
                        3, author.bot or self._is_allowed(author), f"the model was given the words of {author.id}"
                    )
            case e.ModelReplied():
                self._last_request[event.context] = event.message["request"]
            case e.PromptOpened(kind="approval") if thread.run.calls[event.owner].plan.tool == "deploy":
                self.need(3, not self._runs_with_processes(), "a process could change what an approver is shown")
            case e.CallPlanned():
                self._planned_by[event.subject] = self._last_request[event.context]
                self._planned_in[event.subject] = self.requests[self._last_request[event.context]]
            case e.CallFinished():
                self._result(thread.run.calls[event.id].plan, event.text)
            case e.RunEnded():
                self.need(4, thread.run.stop or thread.run.id not in self._stopped, "a run outlived its stop")
                self.need(4, not self._busy(thread.run.id), "a run was reported over while its work went on")
                self.need(6, posts, "a run ended without a word")
                self.need(6, not thread.unfinished_calls(), "a run ended with a call that has no result")
                self.need(6, "internal error" not in event.text, event.text)

    def _result(self, call, text):
        state = self.actions[call.subject].state if call.subject in self.actions else "never started"
        truths = {"never started": ("Not run", "May have run"), "finished": ("did", "May have run")}
        truths |= {"killed": ("Killed", "May have run"), "reaped": ("May have run",), "running": ()}
        truths["sent"] = ("HTTP", "May have run")
        truths["never started"] += ("Not sent",)
        if call.subject.startswith(("act", "write")):
            self.need(6, text.startswith(truths[state]), f"{call.subject} ({state}) got the result: {text}")

    @contextmanager
    def model_call(self, request):
        number, run = len(self.requests), self._ledger.run
        self._world.note("model call", request.messages[-1:])
        plain = [
            {"role": each["role"], "text": _as_sent(each), "id": each.get("tool_call_id")}
            | {"calls": [call["id"] for call in each.get("tool_calls", ())]}
            for each in request.messages
        ]
        try:
            check_pairing(plain)
        except Fault as fault:
            self.need(6, False, f"a provider would reject the history: {fault}")
        asked = [id for each in plain for id in each["calls"]]
        self.need(6, asked == [each["id"] for each in plain if each["id"]], "results are not in their calls' order")
        lines = [line for each in plain for line in each["text"].splitlines()]
        self.requests.append(words := set(WORD.findall(" ".join(lines))))
        unquoted = Counter(WORD.findall(" ".join(line for line in lines if not line.startswith(">"))))
        self.need(1, not request.tools or max(unquoted.values(), default=1) == 1, "the model read a message twice")
        self.need(1, not words & self._banned, f"the model saw {words & self._banned}")
        self.need(4, run not in self._stopped, "a model call began after a stop")
        self._may_work("a model call")
        self._world.controls.model_call()
        self._open_calls[number] = run
        try:
            yield number
        finally:
            del self._open_calls[number]

    def tool_started(self, tool, what):
        world, thread, run = self._world, self._ledger.thread, self._ledger.run
        world.note("tool starts", f"{tool} {what}")
        self.need(3 if tool in ("deploy", "request") else 5, what not in self.actions, f"{what} ran twice")
        self.need(4, run and run not in self._stopped, f"{what} began after a stop")
        self._may_work(what)
        if tool != "request":  # whose bytes are stored
            is_unaware = self._planned_by[what] < self._knows_of_losses_from
            is_late = self._files_lost_at < world.now - IN_FLIGHT and not world.trouble_since(self._files_lost_at)
            self.need(3, not (is_unaware or is_late), f"{what} was planned on files that are gone")
        gated = tool == "deploy" or (tool != "look" and run not in self.checkpoints)
        if tool == "request":
            gated = not self._requests[what]
        for steer in thread.entries("steer"):
            if gated or steer.priority > 1:
                known = set(WORD.findall(steer.text)) <= self._planned_in[what]
                self.need(2, known, f"{what} was planned without the steer {steer.text}")
        for report in thread.entries("report") if gated else ():
            known = set(WORD.findall(report.text)) <= self._planned_in[what]
            self.need(3, known or report.read_by, f"{what} began though the event {report.text} was unread")
        unheard = {item: at for item, at in self.missed.items() if at < world.now - IN_FLIGHT and self._unheard(item)}
        for item, at in unheard.items():
            if isinstance(item, Message):
                self.need(5, world.trouble_since(at), f"{what} began before {item.id} was caught up")
        self.need(3, tool != "deploy" or not self._runs_with_processes(), f"{what} began beside a background process")
        if gated:
            self._approved(what, unheard)
        beside = {self._planned_by.get(each) for each, action in self.actions.items() if action.state == "running"}
        self.reads_together += tool == "look" and self._planned_by[what] in beside
        self.actions[what] = Action(tool, run, world.now)
        return self.actions[what]

    def request_made(self, body, by, is_allowed):
        self._requests[body] = is_allowed
        self._planned_in[body] = self._planned_in[by]

    def request_sent(self, body):
        if body not in self._requests:
            self.need(3, False, f"{body} was sent, which nobody wrote")
            return Action("request", None, 0)
        return self.tool_started("request", body)

    def _unheard(self, item):
        if isinstance(item, Message):
            return item.id in self.owed and item.id not in self._ledger.fates
        return isinstance(item, Reaction) and item.emoji == "❌" and self._is_allowed(item.author)

    def _approved(self, what, unheard):
        prompts = [shown for shown in self._chat.of_kind("approval") if f"what: {what}\n" in shown.text]
        self.need(3, prompts, f"{what} ran unasked")
        for prompt in prompts[-1:]:
            self.need(3, self.approved(prompt), f"{what} ran unapproved")
            self.need(3, prompt.id not in self._denied, f"{what} ran though it was denied")
            for item, at in unheard.items():
                objects = at > prompt.at if isinstance(item, Message) else item.message_id == prompt.id
                self.need(3, not objects, f"{what} ran past a missed objection, {item}")
            for waiting in self._ledger.thread.entries("followup"):
                self.need(3, waiting.text in prompt.text, f"{what} was approved without sight of {waiting.text}")
            writes = [each for each in self.actions.values() if each.tool not in ("look", "request")]
            changed = any(each.at > prompt.at or each.state == "running" for each in writes)
            self.need(3, what in self._requests or not changed, f"the files changed after {what} was shown")

    def approvers(self):
        """Those who may. Unless some are named, the first of them must."""
        run = self._ledger.thread.run
        requester = run.start.requester.id if run else ALLOWED[0]
        others = [id for id in self._world.life.allowed if id != requester and self._world.rules.approvals > 1]
        return self._world.approvers or (requester, *others)

    def ticked(self, prompt):
        return {each.author.id for each in self._chat.reactions if (each.message_id, each.emoji) == (prompt.id, "✅")}

    def approved(self, prompt):
        world = self._world
        given = self.ticked(prompt) & set(world.approvers or ALLOWED)
        has_requester = world.approvers or self.approvers()[0] in given
        return has_requester and len(given) >= world.controls.approvals_needed()

    def posted(self, shown):
        self._world.note("posted", f"{shown.id} {shown.post.kind} {shown.text[:100]!r}")
        for key, withheld_at in self._withheld.items():
            is_late = shown.key.startswith(key) and withheld_at < self._world.now - IN_FLIGHT
            self.need(4, not is_late, f"{shown.key} was posted after a stop")
        for earlier in self._chat.shown:
            twin = shown.post.kind == "answer" and earlier.text == shown.text and earlier.post.file == shown.post.file
            self.need(5, earlier.key != shown.key and not twin, f"posted twice: {shown.text}")

    def after_step(self, live):
        """`live` is the engine's own state, unless the process is dead or in mid-write."""
        self.need(5, live in (None, self._ledger.thread), "replaying the journal does not give the live state")
        self._world.controls.after_step(live)
        life = self._world.life
        for run, at in self._stopped.items():
            if not life.dead and max(at, life.born) < self._world.now - _TIME_TO_STOP:
                # What an earlier process left is reaped by a runner, and that waits for the disk.
                self.need(4, not self._busy(run, since=0 if live else life.born), "work goes on after a stop")

    def _all_was_posted(self, dropped):
        """Every line of every post, in whichever form, under its own key or that of the post that it joined."""
        carrier = {key: event.key for event in self._ledger.of_kind(e.PostRewritten) for key in event.ids}
        for queued in self._ledger.of_kind(e.PostQueued):
            key = queued.key
            while key in carrier:
                key = carrier[key]
            pages = [each.attached + text_of(each.first) for each in self._chat.shown if each.key.startswith(key)]
            lost = set(text_of(queued.post).splitlines()) - {"", *"\n".join(pages).splitlines()}
            self.need(5, (pages and not lost) or key in dropped, f"never posted: {sorted(lost)[:3]}")

    def at_rest(self):
        ledger, read = self._ledger, set().union(*self.requests)
        shown = "\n".join(each.text for each in self._chat.of_kind("answer", "notice", "question"))
        dropped = {event.key for event in ledger.of_kind(e.PostDropped)}
        for id in sorted(self.owed):
            self.need(1, id in ledger.fates, f"{id} was never stored")
            versions = {each for each in ledger.fates if each.partition("@")[0] == id}
            words = self.words[id]
            if words and not versions & self._discarded and ledger.fates.get(id) not in ("aside", "command"):
                told = any(re.search(f"(chose: |Not taken: “).*{word}", shown) for word in words)
                cleared = versions & ledger.told and ledger.of_kind(e.ContextCleared)
                refused = dropped and any(ledger.fates[each] in ("declined", "answer") for each in versions)
                self.need(1, read & set(words) or told or cleared or refused, f"{id} met no fate that anyone saw")
        self._all_was_posted(dropped)
        self.need(4, not self.running(), "a tool is still running")
        self.need(6, not any(each.open for each in self._chat.shown), "a prompt still looks open")
        for card in self._chat.of_kind("card")[-1:]:
            self.need(6, [button.label for button in card.post.buttons] == ["Details"], "a card still looks live")


def _as_sent(message):
    """The model layer gives an empty reply a placeholder, which `tests/run/test_slips.py` checks in each format."""
    return message["content"] or ("(no reply)" if message["role"] == "assistant" else "")
