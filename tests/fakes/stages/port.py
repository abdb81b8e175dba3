import asyncio

from tests.fakes.stages.base import Watched


class Recorder(Watched):
    """The engine's side of the port. It knows every thread in which the bot was addressed."""

    def __init__(self):
        super().__init__()
        self.inputs, self.links, self.threads = [], [], set()
        self.reply = self.before_submit = None
        self.echoes = []

    def hold_next(self):
        """The next input waits for the event that this returns."""
        gate = asyncio.Event()

        async def wait(item):
            self.before_submit = None
            await gate.wait()

        self.before_submit = wait
        return gate

    def refuse(self, error):
        async def fail(item):
            raise error

        self.before_submit = fail

    async def submit(self, item):
        if self.before_submit:
            await self.before_submit(item)
        if getattr(item, "names_bot", False):
            self.threads.add(item.thread)
        self.inputs.append(item)
        self.changed()
        return self.reply

    async def knows(self, thread):
        return thread in self.threads

    def connected(self):
        self.links.append("up")
        self.changed()

    def disconnected(self):
        self.links.append("down")
        self.changed()

    def resumed(self):
        self.links.append("resumed")
        self.changed()

    def heard(self, echo=None):
        self.echoes += [echo] if echo else []
        self.changed()

    def deaf(self):
        self.links.append("deaf")
        self.changed()
