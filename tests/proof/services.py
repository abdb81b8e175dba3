"""A service that may take its time or never reply, and commands that write to it."""

import asyncio
from functools import partial

from bot.core.writes import Write
from bot.services.base import Outcome, Proposal
from bot.services.messages import Refusal, Reply


class Services:
    """Of one life of the process. It is also the client that a run's tools are given."""

    is_empty = False

    def __init__(self, life):
        self._life, self._world, self._promises = life, life.world, life.world.promises

    def describe(self):
        return ""

    def client(self, holder, workspace):
        self._holder = holder
        return self

    async def command(self, what):
        """It writes once or twice side by side. Each sender may give up, and try again."""
        await asyncio.sleep(self._world.duration())
        count = self._world.chance.choice((1, 1, 2))
        async with asyncio.TaskGroup() as senders:
            for number in range(count):
                senders.create_task(self._sender(f"write{number}-{what}", what))

    async def _sender(self, body, what):
        chance = self._world.chance
        is_allowed = not self._world.calm and chance.random() < 0.2
        self._promises.request_made(body, by=what, is_allowed=is_allowed)
        write = Write("ops", body, "", "", fingerprint=body, is_allowed=is_allowed)

        async def propose():
            await self._world.lag()
            return Proposal(write, body.encode(), f"what: {body}\n")

        for patience in chance.choice([[10**6], [10**6], [0.5], [0.05, 3, 10**6]]):
            try:
                reply = await self._holder.hold(body, propose, partial(asyncio.sleep, patience))
            except Refusal:
                return
            if reply.status == 200:
                return

    async def send(self, write, data, approver):
        self._life.attempts("a request")
        if self._life.dead:
            raise Refusal("The process is dead.")
        action = self._promises.request_sent(data.decode())
        try:
            self._life.reach("before", "tool")
            await asyncio.sleep(self._world.duration())
            self._life.reach("after", "tool")
        finally:
            action.state = "sent"
        if not self._world.calm and self._world.chance.random() < 0.2:
            return Outcome("may have run", "May have run: no reply.", Reply(502))
        return Outcome("ok", "HTTP 200", Reply(200))
