"""A tour in which only the model is scripted: the engine, tools, steering, question, approval and stop are real."""

import asyncio
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bot.app.assembly import NO_MODEL, Assembly
from bot.cli.terminal import Terminal, open_terminal
from bot.config.file import Config
from bot.config.settings import load_settings
from bot.core.state import Run
from bot.models.base import Reply, Request

_TASK = "Write a greeting and publish it."
_LONG_COMMAND = "sleep 600"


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
            return Reply({"role": "assistant", "content": "That is the end of the script."}, cost=0)
        name, arguments = script[step]
        call = {"id": f"call{step}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return Reply({"role": "assistant", "content": "", "tool_calls": [call]}, cost=0)


async def offer(assembly: Assembly) -> int:
    print(NO_MODEL, "Take a one-minute tour on a scripted model instead? [Y/n] ", sep="\n\n", end="", flush=True)
    answer = await _read_line()
    if not sys.stdin.isatty() or not answer:
        print()
    if answer and answer.strip().lower() in (b"", b"y", b"yes"):
        return await tour(assembly)
    print("`steerbot tour` runs the tour at any time.")
    return 0 if answer else 1


async def _read_line() -> bytes:
    """A byte at a time, which leaves later lines for the tour; and on the loop, so that Ctrl-C works."""
    loop, line = asyncio.get_running_loop(), b""
    while not line.endswith(b"\n"):
        readable = asyncio.Event()
        with suppress(PermissionError):  # a file is always readable
            loop.add_reader(sys.stdin, readable.set)
            await readable.wait()
            loop.remove_reader(sys.stdin)
        if not (byte := os.read(sys.stdin.fileno(), 1)):
            break
        line += byte
    return line


async def tour(assembly: Assembly) -> int:
    with TemporaryDirectory(prefix="steerbot-tour-") as folder:
        sandbox = assembly.settings.model_dump(include={"sandbox", "sandbox_image"})
        settings = load_settings({}).model_copy(update={"data_dir": Path(folder), **sandbox})
        scripted = Assembly(settings, Config(), assembly.env)
        async with (
            scripted.engine(lambda profile: replace(profile, model=ScriptedModel())) as engine,
            open_terminal(engine, leftovers="leave") as terminal,
        ):
            show = terminal.console.show
            show("A tour on a SCRIPTED model. The engine, tools, steering, question, approval and stop are real.")
            await terminal.console.type(_TASK)
            await _guide(terminal)
            await terminal.finish()
            show("That was the tour. Set a model in .env for real work, and run `steerbot setup` for Slack or Discord.")
    return 0


def _cue(run: Run) -> tuple[str, str] | None:
    """What to tell the person now, and what they might type."""
    if run.stop or not (calls := list(run.calls.values())):
        return None
    if prompt := run.open_prompt:
        if not prompt.message_id:
            return None
        if prompt.opened.kind == "question":
            return "It asks a question. Answer with a number or your own words", "1"
        return "This action waits for you. Type /approve or /deny", "/approve"
    if calls[-1].running and calls[-1].plan.subject == _LONG_COMMAND:
        return "This would take ten minutes. Stop it, and its processes die", "/stop"
    if len(calls) == 1 and calls[0].outcome:
        return "The model is thinking. Type anything to steer it, and it is cut off at once", "make it shorter"
    return None


async def _guide(terminal: Terminal) -> None:
    thread, console = terminal.thread, terminal.console

    def place() -> object:
        run = thread.state.run
        return run and (_cue(run), len(run.calls), len(run.prompts))

    def moved_from(before: object) -> Callable[[], bool]:
        return lambda: place() != before

    while run := thread.state.run:
        moved = moved_from(place())
        if cue := _cue(run):
            advice, line = cue
            console.show(f"👉 {advice}. For example: {line}")
            typing = console.interactive and not terminal.reading.done()
            # The tour types for someone who only watches, but never approves for a person who is there.
            patience = 0.5 if not typing else None if line == "/approve" else 15
            waiting = terminal.link.tasks.spawn(thread.until(moved))
            await asyncio.wait(
                [waiting, *([terminal.reading] if typing else [])], timeout=patience, return_when="FIRST_COMPLETED"
            )
            if not moved():
                await console.type("/stop" if console.interactive and terminal.reading.done() else line)
        await thread.until(moved)
