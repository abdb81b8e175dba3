"""A tour in which only the model is scripted: the engine, tools, steering, question, approval and stop are real."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bot.app.configuration import NO_MODEL, Configuration
from bot.app.host import Host
from bot.app.resolver import Program
from bot.cli.keyboard import confirm
from bot.cli.terminal import Terminal, numbered
from bot.config.file import Config
from bot.config.settings import load_settings
from bot.core.inputs import TERMINAL
from bot.core.state import Run
from bot.engine.handle import ThreadHandle
from bot.models.base import Reply, Request, Usage
from bot.store.thread import Interrupted

_TASK = "Write a greeting and publish it."
_LONG_COMMAND = "sleep 600"
_PATIENCE = 15  # seconds
_PAUSE_IN_A_PIPE = 0.5


class ScriptedModel:
    name = "scripted"

    async def window(self) -> int:
        return 1_000_000

    async def reply(self, request: Request) -> Reply:
        step = sum(message["role"] == "assistant" for message in request.messages)
        last = request.messages[-1]
        if step == 1 and last["role"] == "tool":
            await asyncio.Event().wait()  # thinks until a steer cuts it off
        guidance = last["content"].partition("GUIDANCE]: ")[2].partition("\n")[0]
        script: list[tuple[str, dict[str, Any]]] = [
            ("write_file", {"path": "greeting.txt", "content": "Hello!\n"}),
            ("write_file", {"path": "greeting.txt", "content": f"Hello!\n(Steered: {guidance})\n"}),
            ("decide", {"question": "Where should it go? (scripted)", "options": ["Staging", "Production"]}),
            ("shell", {"command": "cp greeting.txt published.txt", "outside": True}),
            ("shell", {"command": _LONG_COMMAND}),
        ]
        if step >= len(script):
            return Reply({"role": "assistant", "content": "That is the end of the script."}, Usage(cost=0))
        name, arguments = script[step]
        call = {"id": f"call{step}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return Reply({"role": "assistant", "content": "", "tool_calls": [call]}, Usage(cost=0))


async def offer(configuration: Configuration) -> int:
    wants_tour = await confirm(f"{NO_MODEL}\n\nTake a one-minute tour on a scripted model instead?")
    if wants_tour:
        return await tour(configuration)
    print("`steerbot tour` runs the tour at any time.")
    return 1 if wants_tour is None else 0


async def tour(configuration: Configuration) -> int:
    with TemporaryDirectory(prefix="steerbot-tour-") as folder:
        sandbox = configuration.settings.model_dump(include={"sandbox", "sandbox_image"})
        own = {"data_dir": Path(folder), "model": ScriptedModel.name, "shutdown_seconds": 0}
        settings = load_settings({}).model_copy(update=sandbox | own)
        scripted = Program(make_model=lambda name: ScriptedModel())
        async with (
            Host.open(Configuration(settings, Config(), configuration.env), scripted, temporary=True) as host,
            Terminal.attach(host, numbered(TERMINAL)) as terminal,
            terminal.running(),
        ):
            show = terminal.console.show
            show("A tour on a SCRIPTED model. The engine, tools, steering, question, approval and stop are real.")
            await terminal.console.type(_TASK)
            await _guide(terminal)
            await terminal.finish()
            show("That was the tour. Set a model in .env for real work, and run `steerbot setup` for Slack or Discord.")
    return 0


@dataclass(frozen=True, slots=True)
class _Cue:
    advice: str
    example: str  # of what to type


def _cue(run: Run) -> _Cue | None:
    """What to tell the person now."""
    calls = list(run.calls.values())
    if run.stop or not calls:
        return None
    if prompt := run.open_prompt:
        if not prompt.message_id:
            return None
        if prompt.opened.kind == "question":
            return _Cue("It asks a question. Answer with a number or your own words", "1")
        return _Cue("This action waits for you. Type /approve or /deny", "/approve")
    if calls[-1].running and calls[-1].plan.subject == _LONG_COMMAND:
        return _Cue("This would take ten minutes. Stop it, and its processes die", "/stop")
    if len(calls) == 1 and calls[0].outcome:
        return _Cue("The model is thinking. Type anything to steer it, and it is cut off at once", "make it shorter")
    return None


def _place(thread: ThreadHandle) -> object:
    """Changes whenever the tour has moved on."""
    run = thread.state.run
    return run and (_cue(run), len(run.calls), len(run.prompts))


def _has_moved(thread: ThreadHandle, before: object) -> bool:
    return _place(thread) != before


async def _guide(terminal: Terminal) -> None:
    thread = terminal.thread
    while run := thread.state.run:
        has_moved = partial(_has_moved, thread, _place(thread))
        if cue := _cue(run):
            terminal.console.show(f"👉 {cue.advice}. For example: {cue.example}")
            with suppress(Interrupted):
                async with thread.cancel_when(has_moved):
                    line = await _line_for_a_watcher(terminal, cue)
                await terminal.console.type(line)
        await thread.until(has_moved)


async def _line_for_a_watcher(terminal: Terminal, cue: _Cue) -> str:
    """The tour types for someone who only watches, but never approves for a person who is there."""
    if not terminal.console.interactive:
        await asyncio.sleep(_PAUSE_IN_A_PIPE)
        return cue.example
    with suppress(TimeoutError):
        async with asyncio.timeout(None if cue.example == "/approve" else _PATIENCE):
            await terminal.input_ended.wait()
            return "/stop"
    return cue.example
