"""A run as a list of things that happened, for people in its thread. Each call is one item, with its result."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import unified_diff
from typing import Any, Literal, TypeAlias

from bot.audit.lines import describe
from bot.audit.trail import Trail
from bot.core import events as e
from bot.core.posts import Post
from bot.core.state import MAIN
from bot.core.text import brief, count, dollars, duration, spelled_out

Tone: TypeAlias = Literal["person", "model", "call", "ok", "bad", "prompt", "note"]
_MAX_COMPARED_LINES = 300  # comparing takes quadratic time
_FATES: dict[e.Fate, str] = {
    "task": "asked",
    "steer": "steered",
    "followup": "queued a follow-up",
    "parked": "wrote, and it was parked",
    "aside": "was overheard",
    "answer": "answered",
    "command": "sent a command",
    "report": "reported",
    "declined": "wrote, and it was declined",
    "withdrawn": "wrote, and withdrew it",
}


@dataclass(frozen=True, slots=True)
class Passage:
    style: Literal["words", "code", "diff"]
    text: str
    label: str = ""


@dataclass(slots=True, eq=False)
class Item:
    at: float
    tone: Tone
    title: str
    remarks: list[str] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)
    is_folded: bool = False  # its passages show on demand


def timeline(trail: Trail, requests: Mapping[str, str]) -> list[Item]:
    """`requests` has the text of each held write, by its call's id."""
    reader = _Reader(requests)
    for record in trail.records:
        reader.read(record.event, record.at)
    return reader.items


class _Reader:
    def __init__(self, requests: Mapping[str, str]) -> None:
        self._items: dict[Item, None] = {}  # in order
        self._requests = requests
        self._messages: dict[str, Item] = {}
        self._calls: dict[str, Item] = {}
        self._started: dict[str, float] = {}
        self._posts: dict[str, Post] = {}
        self._awaiting: dict[str, tuple[str, ...]] = {}  # the calls that wait for each prompt
        self._unbilled: dict[str, Item] = {}  # the latest step of each context
        self._steps = 0
        self._last_words: list[Passage] = []

    @property
    def items(self) -> list[Item]:
        return list(self._items)

    def read(self, event: e.Event, at: float) -> None:
        match event:
            case e.MessageReceived():
                self._messages[event.id] = self._add(_message(event, at))
            case e.MessageMoved(id=id) if id in self._messages:
                self._messages[id].remarks.append(f"then: {event.fate}")
            case e.Told():
                self._note_reading(event)
            case e.ModelReplied():
                self._steps += 1
                self._unbilled[event.context] = self._add(_step(event, self._steps, at))
                self._last_words = self._unbilled[event.context].passages
            case e.Spent(context=context) if context in self._unbilled and event.input_tokens:
                tokens = count(event.input_tokens + event.output_tokens, "token")
                self._unbilled.pop(context).remarks += [tokens, dollars(event.cost or 0, event.cost is None)]
            case e.CallPlanned():
                title = f"{event.tool} {event.subject}"
                self._add_call(event.id, Item(at, "call", title, _worker(event.context), list(_arguments(event))))
            case e.WriteHeld():
                request = Passage("diff", self._requests[event.id], "Request")
                self._add_call(event.id, Item(at, "call", event.write.title, [event.write.service], [request]))
            case e.CallStarted():
                self._started[event.id] = at
                self._calls[event.id].remarks[0] = "running"
            case e.CallFinished():
                self._finish(event, at)
            case e.PostQueued():
                self._posts[event.key] = event.post
            case e.PromptOpened():
                self._add(_prompt(event, self._posts[event.id], at))
                self._awaiting[event.id] = (event.owner, *event.others)
            case e.ApprovalGiven():
                self._add(Item(at, "ok", f"{brief(event.by.name)} approved", ["more must"]))
            case e.PromptClosed():
                self._add(_verdict(event, at))
                self._move_to_end(self._awaiting[event.id], at)
            case e.RunEnded():
                tone: Tone = "ok" if event.outcome == "completed" else "bad"
                reason = [] if _words(event.text) == self._last_words else _words(event.text)
                self._add(Item(at, tone, f"Ended: {event.outcome}", passages=reason))
            case e.Whispered():
                pass  # it was for one person, and this is for the whole thread
            case _ if text := describe(event):
                self._add(Item(at, "note", text))

    def _add(self, item: Item) -> Item:
        self._items[item] = None
        return item

    def _add_call(self, id: str, item: Item) -> None:
        item.remarks.insert(0, "waiting")
        item.is_folded = True
        self._calls[id] = self._add(item)

    def _move_to_end(self, call_ids: Sequence[str], at: float) -> None:
        """A call's result must not show above the approval that led to it."""
        for id in call_ids:
            if item := self._calls.get(id):
                del self._items[item]
                self._add(item).at = at

    def _note_reading(self, told: e.Told) -> None:
        for id in told.ids:
            if id in self._messages and told.context == MAIN:
                self._messages[id].remarks.append(f"read before step {self._steps + 1}")

    def _finish(self, result: e.CallFinished, at: float) -> None:
        item = self._calls[result.id]
        item.remarks[0] = result.outcome
        if result.id in self._started:
            item.remarks.append(duration(at - self._started[result.id]))
        item.passages.append(Passage("code", result.text, "Result"))
        if result.outcome in ("failed", "killed", "may have run", "denied"):
            item.tone = "bad"
            item.is_folded = False


def _words(text: str) -> list[Passage]:
    return [Passage("words", text.strip())] if text.strip() else []


def _worker(context: str) -> list[str]:
    return [] if context == MAIN else [f"worker {context.rpartition('.')[2]}"]


def _message(message: e.MessageReceived, at: float) -> Item:
    files = [f"with {brief(file.name)}" for file in message.files]
    title = f"{brief(message.author.name)} {_FATES.get(message.fate, 'wrote')}"
    return Item(at, "person", title, files, _words(message.text))


def _step(reply: e.ModelReplied, number: int, at: float) -> Item:
    remarks = _worker(reply.context) + (["cut off"] if reply.cut_off else [])
    return Item(at, "model", f"Step {number}", remarks, _words(reply.message.get("content") or ""))


def _prompt(opened: e.PromptOpened, post: Post, at: float) -> Item:
    if opened.kind == "question":
        return Item(at, "prompt", "Question", passages=_words("\n• ".join([opened.text, *opened.options])))
    shown = [Passage("diff" if block.style == "verbatim" else "words", block.text) for block in post.blocks]
    return Item(at, "prompt", "Approval asked", passages=shown)


def _verdict(closed: e.PromptClosed, at: float) -> Item:
    title = f"{brief(closed.by.name)} {closed.verdict}" if closed.by else closed.verdict.capitalize()
    tone: Tone = "ok" if closed.verdict in ("approved", "answered") else "bad"
    return Item(at, tone, title, ["and allowed it for the thread"] if closed.granted else [], _words(closed.text))


def _arguments(call: e.CallPlanned) -> Iterator[Passage]:
    try:
        arguments: Any = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        arguments = None
    match call.tool, arguments:
        case "edit_file", {"edits": list(edits)}:
            yield Passage("code", spelled_out(_without(arguments, "edits")))
            for edit in edits:
                yield from _edit(edit)
        case "edit_file", _:
            yield from _edit(arguments or call.arguments)
        case "write_file", {"content": str(content)}:
            yield Passage("code", spelled_out(_without(arguments, "content")))
            yield Passage("diff", _diff([], content.splitlines()), "New content")
        case _, dict():
            yield Passage("code", spelled_out(arguments))
        case _:
            yield Passage("code", call.arguments)


def _edit(edit: Any) -> Iterator[Passage]:
    match edit:
        case {"old": str(old), "new": str(new)}:
            if others := _without(edit, "old", "new"):
                yield Passage("code", spelled_out(others))
            yield Passage("diff", _diff(old.splitlines(), new.splitlines()), "Change")
        case _:
            yield Passage("code", spelled_out(edit) if isinstance(edit, dict) else str(edit))


def _without(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in names}


def _diff(old: list[str], new: list[str]) -> str:
    if max(len(old), len(new)) > _MAX_COMPARED_LINES or old == new:
        return "\n".join([*(f"-{line}" for line in old), *(f"+{line}" for line in new)])
    lines = list(unified_diff(old, new, n=_MAX_COMPARED_LINES, lineterm=""))
    return "\n".join(lines[3:])  # without the names of files, and line numbers that are not the file's
