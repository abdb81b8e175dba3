"""A model that does anything a model may, tools that take time to run and to die, and a workspace without files."""

import asyncio
import json
import re
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from bot.core.drafts import Delta
from bot.core.effects import Effect
from bot.core.files import Restored
from bot.models.base import ModelFailed, Reply, RequestRefused, Summarised, Usage
from bot.tools.background import MAX_RUNNING
from bot.tools.base import Plan, Result, Tool
from bot.tools.teamwork import propose_note, update_plan
from bot.workspace.base import Changes, CommandResult, Confinement, SandboxLost, WorkspaceError, WorkspaceSpec
from tests.proof.controls import STEP_COST

EFFECTS = {"look": Effect.READ, "change": Effect.REVERSIBLE, "deploy": Effect.IRREVERSIBLE}
EFFECTS["serve"] = Effect.REVERSIBLE  # it leaves a background process
EFFECTS["post"] = Effect.REVERSIBLE  # it writes to a service
_MOVES = {
    "calls": 14,
    "answer": 4,
    "decide tag": 1,
    "blocked tag": 0.3,
    "cut off": 0.5,
    "too long": 0.7,
    "fail": 0.5,
    "empty": 0.5,
    "call as text": 0.3,
}
_CALLS = {"look": 2, "change": 3, "deploy": 5, "decide": 2, "delegate": 1.5, "no_such_tool": 0.3, "broken": 0.3}
_CALLS |= {"serve": 1.5, "post": 3, "update_plan": 0.5, "propose_note": 0.5}


def whim(world, request):
    """A reply's text, its calls as (tool, arguments), and whether it is cut off."""
    pick = partial(_weighted, world.chance)
    move = "answer" if world.calm or not request.tools else pick(_MOVES)
    if move in ("too long", "fail"):
        raise RequestRefused("Too long.") if move == "too long" else ModelFailed("The provider is down.")
    if move not in ("calls", "cut off"):
        tags = {
            "decide tag": "<promise>DECIDE:Which? (A vs B)</promise>",
            "blocked tag": "<promise>BLOCKED:no</promise>",
            "empty": "",
            "call as text": '<tool_call>{"name": "deploy"}</tool_call>',
        }
        return tags[move] if move in tags else world.name("answer"), [], False
    calls = []
    held = re.findall(r"Held as (c\d+)", str(request.messages[-5:]))
    if held and world.chance.random() < 0.6:
        calls.append(("release", {"ids": held[-world.chance.randint(1, 3) :]}))
    for _ in range(world.chance.choice((1, 1, 2, 3)) - len(calls)):
        special = {
            "decide": {"question": "Which?", "options": ["A", "B"]},
            "delegate": {"tasks": ["one part", "another"]},
            "update_plan": {"steps": [{"step": "Look"}]},
            "propose_note": {"note": "Use tabs."},
        }
        tool = pick(_CALLS)
        calls.append(("look", "{") if tool == "broken" else (tool, special.get(tool) or {"what": world.name("act")}))
    if world.chance.random() < 0.15:  # reads that run together
        calls += [("look", {"what": world.name("act")}) for _ in range(world.chance.randint(2, 4))]
    return "", calls, move == "cut off"


def _weighted(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]


class Agent:
    """The model, the tools and the workspace of one life of the process."""

    name = "scripted"
    spec = WorkspaceSpec()
    confinement = Confinement()
    doubt = ""

    def __init__(self, life):
        self._life, self._world, self._promises = life, life.world, life.world.promises
        self._in_background = {}  # the confinement with which each process began

    async def window(self):
        """Now and then it is so small that the history is compacted."""
        return 10**9 if self._world.calm or self._world.chance.random() > 0.04 else 1

    async def reply(self, request):
        try:
            return await self._ask(request)
        except RequestRefused:
            if not request.pinned:
                raise
        opening = f"[Your context was compacted.]\n{request.pinned()}"
        reply = await self._ask(replace(request, messages=[{"role": "user", "content": opening}]))
        return replace(reply, repair=Summarised(opening))

    async def _ask(self, request):
        if self._life.dead:
            raise ModelFailed("The process is dead.")
        world = self._world
        with self._promises.model_call(request) as number:
            self._life.reach("before", "model")
            request.on_delta(Delta("text", "Let me see."))
            try:
                await asyncio.sleep(world.duration())
            except asyncio.CancelledError:
                request.on_extra_usage(Usage(10, 1, 0.0, estimated=True))
                request.on_delta(Delta("end"))
                raise
            self._life.reach("after", "model")
        text, calls, cut_off = world.script(world, request)
        message = {"role": "assistant", "content": text, "request": number}
        for tool, given in calls:
            function = {"name": tool, "arguments": given if isinstance(given, str) else json.dumps(given)}
            message.setdefault("tool_calls", []).append({"id": world.name("id"), "function": function})
        return Reply(message, Usage(10, 1, STEP_COST), cut_off, self._repair(request))

    def _repair(self, request):
        """Now and then the provider takes a history only once it is mended."""
        if self._world.calm or not request.pinned or self._world.chance.random() > 0.05:
            return None
        return self._world.chance.choice(["old outputs", "images"])

    async def tools(self):
        return [update_plan, propose_note, *(Tool(name, name, {}, partial(self._plan, name)) for name in EFFECTS)]

    def _plan(self, tool, arguments, scene):
        run = partial(self._run, tool, arguments["what"], scene)
        return Plan(EFFECTS[tool], arguments["what"], run, runs_alone=tool == "deploy", is_command=tool != "look")

    async def _run(self, tool, what, scene):
        self._life.attempts("a call")
        if self._life.dead:
            raise WorkspaceError("The process is dead.")
        action = self._promises.tool_started(tool, what)
        self._world.controls.tool_started(what, [self.confinement, *self._in_background.values()])
        self._life.reach("before", "tool")
        outcome = "killed"
        try:
            if tool == "serve" and len(scene.background.running) < MAX_RUNNING:
                await scene.background.start(what)
            await (scene.services.command(what) if tool == "post" else asyncio.sleep(self._world.duration()))
            if tool in ("change", "deploy") and self._world.fails("sandbox"):
                outcome = "reaped"
                self._world.lose_files()
                raise SandboxLost("Its node stopped answering.")
            outcome = "finished"
        except asyncio.CancelledError:
            await self._world.lag()
            raise
        finally:
            if not self._life.dead:  # otherwise it is left running, until it is reaped
                action.state = outcome
        self._life.reach("after", "tool")
        return Result(f"did {what}")

    @property
    def may_have_lost_files(self):
        return self._world.lost_files is not None

    async def loss(self):
        await self._world.lag()
        return self._world.lost_files

    async def forget_loss(self):
        if not self._life.dead:
            self._world.lost_files = None
            self._world.seen["losses told"] += 1
            self._promises.loss_told()

    def one_sandbox(self, gateway):
        return nullcontext()

    async def confine(self, confinement):
        await self._world.lag()
        self.confinement = confinement

    async def exists(self, path):
        await self._world.lag()
        return path != "typo"

    async def end_sandbox(self, if_idle=False):
        await asyncio.sleep(0)

    async def run_in_background(self, command, output):
        with self._promises.background_process(self._life):
            output.began.set()
            self._in_background[command] = self.confinement
            try:
                await asyncio.sleep(self._world.chance.choice((0.1, 5, 10**6)))
            except asyncio.CancelledError:
                await self._world.lag()
                raise
            finally:
                del self._in_background[command]
        return CommandResult(0, "")

    def describe(self):
        return ""

    async def instructions(self):
        return ""

    async def prepare(self):
        await self._world.lag()

    async def reap(self):
        await self._world.lag()
        if not self._life.dead:
            for action in self._promises.running():
                action.state = "reaped"

    async def checkpoint(self, label):
        await self._world.lag()
        if self._life.dead or self._world.fails("checkpoint"):
            raise WorkspaceError("The disk is full.")
        self._promises.checkpoints.add(label)

    async def has_checkpoint(self, label):
        await self._world.lag()
        return True

    async def restore(self, label, backup):
        await self._world.lag()
        return Restored(changed=self._world.chance.random() < 0.8)

    async def fold(self, key):
        await self._world.lag()

    async def remove_unused_projects(self):
        await self._world.lag()

    async def changes(self):
        await self._world.lag()
        return Changes()
