"""One team's steerbot, set up alike for the release that writes the data folder and for the one that takes it over."""

import asyncio
import os
import sys
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

from tests.fakes.model import FakeModel
from tests.fakes.stages.slack import SlackStage
from tests.rig import STEERBOT, Served, clean_environment

FAKE_AGENT = Path(__file__).parents[2] / "fakes/acp_agent.py"
PATIENCE = 60  # seconds

# Each story has a channel of its own, and a task by which its model requests are known.
TASKS = {
    "approval": "Ship the release.",
    "decide": "Choose a region.",
    "tag": "Choose a store.",
    "parked": "Tidy the imports.",
    "note": "Format the code.",
    "finished": "Write the menu.",
    "undone": "Write the poem.",
    "called later": "Explain the outage.",
    "refused post": "Count the tests.",
    "agent": "Publish the site.",
    "thread loop": "Build the shop, one task at a time.",
    "folder loop": "Build the blog, one task at a time.",
}


class Team(Served):
    def __init__(self, stage, model, agents_model, folder, steerbot):
        super().__init__(stage, model, folder)
        self.steerbot = steerbot
        self.data = self.folder / "data"
        self.shop = self.folder / "shop"  # the project that `!loop` clones
        self.blog = self.folder / "blog"  # where `steerbot loop` works in place
        self.threads = {}  # by story
        self.released_runs = []  # as the release listed them
        self._requests = defaultdict(asyncio.Queue)
        self._commands = []
        model.auto = self._route
        agents_model.auto = self._route
        self._install_agent(agents_model)
        self.configure(
            toml=f'[channels.{self.channel("agent")}]\nagent = "fake-agent"\n'
            f'[channels.{self.channel("thread loop")}]\nproject = "{self.shop}"\n'
        )

    @classmethod
    @asynccontextmanager
    async def open(cls, folder, steerbot=STEERBOT):
        """With Slack and the models up, and no bot yet."""
        stage = SlackStage(channels=len(TASKS))
        model = FakeModel()
        agents_model = FakeModel()
        agents_model.key = "sk-fake-key-of-the-agent"
        async with AsyncExitStack() as stack:
            for server in (stage, model, agents_model):
                await server.start()
                stack.push_async_callback(server.close)
            team = cls(stage, model, agents_model, Path(folder).resolve(), steerbot)
            stack.push_async_callback(team.close)
            yield team
        assert not stage.faults
        assert not model.faults
        assert not agents_model.faults

    def _install_agent(self, model):
        program = self.folder / "programs/fake-agent"
        program.parent.mkdir()
        program.write_text(f"#!{sys.executable}\n{FAKE_AGENT.read_text()}")
        program.chmod(0o755)
        folders = (program.parent, Path(sys.executable).parent, os.environ["PATH"])
        self.env["PATH"] = os.pathsep.join(map(str, folders))
        self.env["FOR_AGENT_MODEL_URL"] = model.url
        self.env["FOR_AGENT_MODEL_KEY"] = model.key
        self.configure(allowed_hosts=model.url.split("/")[2])

    def _route(self, request):
        story = next((story for story, task in TASKS.items() if task in request.text), None)
        if story is None:
            self.model.faults.append(f"A request holds no story's task: {request.text}")
        self._requests[story].put_nowait(request)

    async def request(self, story):
        """The story's next model request."""
        try:
            async with asyncio.timeout(PATIENCE):
                return await self._requests[story].get()
        except TimeoutError:
            raise AssertionError(f"The model was not asked about {story!r}. {self.model.faults}") from None

    def channel(self, story):
        return self.stage.channels[list(TASKS).index(story)]

    async def mention(self, story, text):
        """Opens a thread in the story's channel."""
        message = await self.stage.mention(text, channel=list(TASKS).index(story))
        return message.thread

    async def serve(self):
        await self.start(command=(self.steerbot, "serve"))

    async def launch(self, *words):
        """Starts a command in the blog's folder."""
        env = clean_environment() | self.env
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT}
        process = await asyncio.create_subprocess_exec(self.steerbot, *words, cwd=self.blog, env=env, **pipes)
        self._commands.append(process)
        return process

    async def output(self, *words):
        """Of a command that must succeed."""
        process = await self.launch(*words)
        shown, _ = await process.communicate()
        assert process.returncode == 0, shown.decode()
        return shown.decode()

    async def close(self):
        await self.stop()
        for process in self._commands:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
