import asyncio
import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest

from bot.app.configuration import Configuration
from bot.cli.loop import loop
from bot.cli.main import parser
from bot.config.file import load_config
from bot.config.settings import load_settings
from tests.fakes.forks import fork_steerbot
from tests.rig import clean_environment

COMPLETE = "<promise>COMPLETE</promise>"
ITEM_DONE = "Did it. <promise>STEERING:DONE</promise>"


def passing(number):
    """A command that marks a task as done, as an agent would."""
    return f"sed -i '/\"TASK-{number}\"/s/false/true/' .agent/tasks.json"


class Project:
    """A Ralph project with two open tasks, and `steerbot loop` in it: in this process, or as the real command."""

    def __init__(self, folder, model):
        self.root, self.model = folder / "my app", model
        self.env = {**model.env, "STEERBOT_DATA_DIR": str(folder / "data"), "STEERBOT_SANDBOX": "bubblewrap"}
        self.tasks, self.processes = [], []
        (self.root / ".agent").mkdir(parents=True)
        tasks = (json.dumps({"id": f"TASK-{n}", "title": f"Part {n}", "passes": False}) for n in (1, 2))
        self.write("tasks.json", "[\n" + ",\n".join(tasks) + "\n]\n")
        self.write("PROMPT.md", "Do one task well.\n")
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "Begin")

    def git(self, *words):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *words]
        return subprocess.run(command, cwd=self.root, check=True, capture_output=True, text=True).stdout

    def write(self, name, text):
        (self.root / ".agent" / name).write_text(text)

    def read(self, name):
        return (self.root / ".agent" / name).read_text()

    def start(self, *words, **settings):
        env = self.env | {f"STEERBOT_{name.upper()}": str(value) for name, value in settings.items()}
        loaded, options = load_settings(env), parser().parse_args(["loop", *words])
        options.agent_arguments = []
        self.tasks.append(asyncio.create_task(loop(Configuration(loaded, load_config(loaded, env), env), options)))
        return self.tasks[-1]

    async def launch(self, *words):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = clean_environment() | self.env
        self.processes.append(await fork_steerbot(*words, cwd=self.root, env=env, **pipes))
        return self.processes[-1]

    async def finish(self, number, request=None, words=""):
        """Play an agent that does a task. Returns the iteration's first request."""
        request = request or await self.model.next()
        request.call("shell", command=f"touch part{number} && {passing(number)}")
        (await self.model.next()).say(f"Made part {number}.\n<promise>TASK-{number}:DONE</promise>\n{words}")
        return request


@pytest.fixture
async def project(tmp_path, model, monkeypatch):
    made = Project(tmp_path, model)
    monkeypatch.chdir(made.root)
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w", buffering=1) as made.keyboard:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield made
        for task in made.tasks:
            if task.cancel():
                await asyncio.wait([task])
    for process in made.processes:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
