"""The proofs' traffic, for a release. An action is counted where it arrives, since a pod's files can be lost."""

import asyncio
import re
from contextlib import suppress

from tests.proof.traffic import Traffic
from tests.real.cluster.release import from_pods

_AT_ONCE = 3  # threads
_OPENINGS = ("", "", "!fyi ", "!urgent ", "!now ", "!later ")


class ClusterTraffic(Traffic):
    """Gated actions take turns: an approved command that calls `site`, and a write to `service` that the bot holds."""

    command_seconds = 2
    poll_seconds = 0.5
    collect_seconds = 150  # by when every orphan must be gone

    def __init__(self, release, site, service):
        super().__init__(release)
        self.site, self.service = site, service
        table = f'url = "{from_pods(service.url)}"\nheaders = {{ Authorization = "Bearer ${{OPS_TOKEN}}" }}'
        release.values["config"] = f'[services.ops]\n{table}\n[defaults]\nservices = ["ops"]\n'
        release.configure(kubernetes_start_timeout=90)  # with which the age of an orphaned probe goes

    def deploy(self, request, name, then):
        is_outside = bool(int(re.search(r"\d+", name)[0]) % 2)
        url = from_pods((self.site if is_outside else self.service).url)
        request.call("shell", command=f"curl -sS --data {name} {url}/deploy; {then}", outside=is_outside)

    def deployed(self):
        return [write.body.decode() for write in (*self.site.writes, *self.service.writes)]

    async def go_on(self, chance):
        """Until cancelled. Nobody waits for the bot to acknowledge anything."""
        active = []
        async with asyncio.TaskGroup() as responses:
            while True:
                active = [thread for thread in active if not self.shown("answer-|Failed: ", [thread])]
                if len(active) < _AT_ONCE:
                    active.append(await self.begin())
                elif prompts := self.waiting():
                    verdict = chance.choice(("approve", "approve", "approve", "deny"))
                    responses.create_task(self.respond(chance.choice(prompts), verdict))
                elif chance.random() < 0.05:
                    await self.say(chance.choice(active), chance.choice(_OPENINGS))
                await asyncio.sleep(chance.uniform(0.1, 0.7))

    async def respond(self, prompt, verdict="approve"):
        with suppress(TimeoutError):
            await super().respond(prompt, verdict)

    async def keep_alive(self):
        """Kubernetes does."""

    async def left_behind(self):
        """The bot is still running, and has nothing to do."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.collect_seconds):
                while await self._strays():
                    await asyncio.sleep(1)
        return await self._strays()

    async def _strays(self):
        processes = [f"process {process.pid}" for process in self._survivors([])]
        return [*await self.bot.pods(self.bot.workspaces), *processes]
