"""Tells the person what to try next and what has just happened, and types for one who only watches."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from bot.cli.terminal import Terminal
from bot.cli.tour.board import TOKEN_NAME, Board
from bot.cli.tour.script import LONG_COMMAND, ScriptedModel
from bot.core.state import Run, Thread
from bot.store.thread import Interrupted

_PATIENCE = 15  # seconds
_PAUSE_IN_A_PIPE = 0.2
_LAST_WORDS = 6
_TOKEN_AS_PRINTED = re.compile(rf"^{TOKEN_NAME}=\S+", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class _Cue:
    advice: str
    example: str  # of what to type


_STEER = _Cue("The model is writing. Type anything to steer it, and it is cut off at once", "make it shorter")
_ANSWER = _Cue("It asks a question. Answer with a number or your own words", "1")
_JUDGE_COMMAND = _Cue("This command is not confined, so it waits for you. Type /approve or /deny", "/approve")
_JUDGE_REQUEST = _Cue("The command's request is held, and that is all of it. Type /approve or /deny", "/approve")
_STOP = _Cue("This would take ten minutes. Stop it, and its processes die", "/stop")


def _cue(thread: Thread, run: Run) -> _Cue | None:
    """What to tell the person now."""
    calls = list(run.calls.values())
    if run.stop or not calls:
        return None
    if prompt := run.open_prompt:
        if not prompt.message_id:
            return None
        if prompt.opened.kind == "question":
            return _ANSWER
        return _JUDGE_REQUEST if calls[-1].write else _JUDGE_COMMAND
    if calls[-1].running and calls[-1].plan.subject == LONG_COMMAND:
        return _STOP
    is_steered = any(entry.fate == "steer" for entry in thread.inbox.values())
    if len(calls) == 1 and calls[0].outcome and not is_steered:
        return _STEER
    return None


class Guide:
    def __init__(self, terminal: Terminal, model: ScriptedModel, board: Board) -> None:
        self._terminal = terminal
        self._model = model
        self._board = board
        self._told: set[str] = set()

    async def lead(self) -> None:
        """Until the run has ended."""
        thread = self._terminal.thread
        while run := thread.state.run:
            has_moved = partial(self._has_moved, self._place())
            self._tell_news(run)
            if cue := _cue(thread.state, run):
                self._terminal.console.show(f"👉 {cue.advice}. For example: {cue.example}")
                with suppress(Interrupted):
                    async with thread.cancel_when(has_moved):
                        line = await self._line_for_a_watcher(cue)
                    await self._terminal.console.type(line)
            await thread.until(has_moved)

    def _place(self) -> object:
        """Changes whenever the tour has moved on."""
        thread = self._terminal.thread.state
        run = thread.run
        return run and (_cue(thread, run), [call.outcome for call in run.calls.values()], len(run.prompts))

    def _has_moved(self, before: object) -> bool:
        return self._place() != before

    def _tell_news(self, run: Run) -> None:
        for line in self._findings(run):
            if line not in self._told:
                self._told.add(line)
                self._terminal.console.show(f"💡 {line}")

    def _findings(self, run: Run) -> Iterator[str]:
        """Each is from what the model, the board or the command itself has seen."""
        if self._model.rambled and len(run.calls) > 1:
            last_words = " ".join(self._model.rambled.split()[-_LAST_WORDS:])
            yield f"Your steer cut the model off in mid-sentence, at “…{last_words}”."
        for visit in self._board.visits:
            how = "A read is not held" if visit.method == "GET" else "Your approval sent it"
            yield f"{how}: the board got {visit.method} {visit.path} with “Authorization: {visit.authorization}”."
        for call in run.calls.values():
            if printed := _TOKEN_AS_PRINTED.search(call.result):
                if all(visit.method == "GET" for visit in self._board.visits):
                    yield "The write was not sent: the board never saw it."
                yield f"The bot adds the token on the way. All that the command held was {printed[0]}."

    async def _line_for_a_watcher(self, cue: _Cue) -> str:
        """The tour types for someone who only watches, but never approves for a person who is there."""
        if cue is _STEER:
            await self._model.is_rambling.wait()
        if not self._terminal.console.interactive:
            await asyncio.sleep(_PAUSE_IN_A_PIPE)
            return cue.example
        with suppress(TimeoutError):
            async with asyncio.timeout(None if cue.example == "/approve" else _PATIENCE):
                await self._terminal.input_ended.wait()
                return "/stop"
        return cue.example
