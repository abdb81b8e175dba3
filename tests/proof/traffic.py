"""People and a model who keep a real process busy, whether or not it is up, and then count what went wrong."""

import asyncio
import itertools
import re
import uuid
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import psutil

from tests.conftest import STAGES
from tests.fakes.model import FakeModel
from tests.proof.process import Mortal, eventually
from tests.rig import is_card

NO_FAULTS = {"lost": [], "unapproved": [], "repeated": [], "doubled": [], "unanswered": [], "stray": [], "errors": []}
_CLOSED = re.compile(r"chose:|Approved by|Denied by|Withdrawn:|Asked again:")


@asynccontextmanager
async def traffic_on(platform, folder):
    async with AsyncExitStack() as stack:
        stage, model = STAGES[platform](), FakeModel()
        for server in (stage, model):
            await server.start()
            stack.push_async_callback(server.close)
        bot = Mortal(stage, model, folder)
        stack.push_async_callback(bot.kill)
        yield Traffic(bot)


class Traffic:
    """Each run is a sandboxed command, a question, a gated command and an answer. Every text is unique."""

    command_seconds = 0.2
    poll_seconds = 0.02

    def __init__(self, bot):
        self.bot, self.stage, self.model = bot, bot.stage, bot.model
        self.model.auto = self.reply
        self.threads, self.sent, self.approved, self.strays = {}, [], set(), []
        self._handled, self._serial = set(), itertools.count(1)
        self._speakers = itertools.cycle(("bob", "alice"))
        self._daemon = f"daemon-{uuid.uuid4().hex}"

    def reply(self, request):
        """Depends on the history alone, so that a step made twice shows as a repeat."""
        step = sum(message["role"] == "assistant" for message in request.messages)
        name = f"{re.search(r'word[0-9]+x', request.text)[0]}-{step}"
        daemon = f"setsid bash -c 'exec -a {self._daemon} sleep 600' >/dev/null 2>&1 &"
        match step % 4:
            case 0:
                request.call("shell", command=f"{daemon} sleep {self.command_seconds}")
            case 1:
                request.call("decide", question=f"Which way for question-{name}?", options=["Left", "Right"])
            case 2:
                self.deploy(request, f"deploy-{name}", then=f"{daemon} sleep {self.command_seconds / 2}")
            case 3:
                request.say(f"This is answer-{name}.")

    def deploy(self, request, name, then):
        request.call("shell", command=f"echo {name} >> deployed; {then}", outside=True)

    def _word(self):
        self.sent.append(f"word{next(self._serial)}x")
        return self.sent[-1]

    async def begin(self):
        word = self._word()
        thread = (await self.stage.mention(word, wait=False)).thread
        self.threads[thread] = word
        return thread

    async def say(self, thread, opening=""):
        """Alice gives each task. She and Bob take turns to reply, so a follow-up may be his."""
        await self.stage.say(thread, opening + self._word(), next(self._speakers), wait=False)

    def waiting(self, threads=None):
        """Prompts that look open, and that nobody has responded to."""
        return [
            post
            for thread in threads or self.threads
            for post in self.stage.posts(thread)
            if post.id not in self._handled and not _CLOSED.search(post.text)
            if "React ✅" in post.text or (post.buttons and "Which way" in post.text and not is_card(post))
        ]

    async def respond(self, prompt, verdict="approve"):
        """`verdict` may also be "deny", or "regret": an approval and then an objection, for a bot that is down."""
        self._handled.add(prompt.id)
        if "Which way" in prompt.text:
            await self.say(prompt.thread)
            return
        shown = "\n".join(post.text for post in self.stage.posts(prompt.thread) if post.id <= prompt.id)
        name = re.findall(r"(?<!\+)deploy-word\d+x-\d+", shown)[-1]  # the diff below it adds the earlier ones
        if verdict == "approve" and name not in self.deployed():
            self.approved.add(name)
        if verdict == "deny":
            await self.stage.react(prompt, "❌", "bob")
            return
        requester = "bob" if self.stage.ids["bob"] in self._pinged_by(prompt) else "alice"
        await self.stage.react(prompt, "✅", requester)
        if verdict == "regret":
            await self.say(prompt.thread, "wait ")

    def _pinged_by(self, prompt):
        pages = [post for post in self.stage.posts(prompt.thread) if post.id <= prompt.id]
        return [page for page in pages if "Approval needed" in page.text][-1].pings

    def shown(self, pattern, threads=None):
        posts = [post for thread in threads or self.threads for post in self.bot.said(thread, "")]
        return [found for post in posts for found in re.findall(pattern, post.text)]

    def deployed(self):
        files = (self.bot.folder / "data").glob("workspaces/*/files/deployed")
        return [line for file in files for line in file.read_text().split()]

    def unread(self):
        read = set(re.findall(r"word\d+x", " ".join(request.text for request in self.model.requests)))
        chosen = set(self.shown(r"chose: .*?(word\d+x)"))
        # Bob's first reply is rightly overheard if the run has ended before he writes it.
        between_runs = "SELECT event FROM journal WHERE run = '' AND event LIKE '%\"fate\":\"aside\"%'"
        overheard = set(re.findall(r"word\d+x", str(self.bot.query(between_runs))))
        return sorted(set(self.sent) - read - chosen - overheard)

    def unanswered(self):
        """Answers that the bot stored and nobody saw, and threads that have neither an answer nor a failure."""
        replies = self.bot.query("SELECT event FROM journal WHERE kind = 'ModelReplied'")
        missing = set(re.findall(r"answer-[\w-]+", str(replies))) - set(self.shown(r"answer-[\w-]+"))
        silent = [word for thread, word in self.threads.items() if not self.shown("answer-|Failed: ", [thread])]
        return sorted(missing) + silent

    async def kill(self):
        children = await self.bot.kill()
        if not await eventually(lambda: not self._survivors(children), 20):
            for process in self._survivors(children):
                with suppress(psutil.NoSuchProcess):
                    self.strays.append(process.as_dict(["pid", "ppid", "status", "cmdline"]))
                    process.kill()

    def command_running(self):
        return bool(self._survivors([]))

    def _survivors(self, children):
        """Of these, and of all processes whose command line has this traffic's mark."""
        everyone = psutil.process_iter(["cmdline"])
        marked = [each for each in everyone if self._daemon in " ".join(each.info["cmdline"] or ())]
        alive = []
        for process in {*children, *marked}:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    async def wind_down(self, seconds=60):
        """Says yes to everything until the work is done, restarting the bot if it reaches its crash point."""
        with suppress(TimeoutError):  # `faults` says what is left
            async with asyncio.timeout(seconds):
                while not (self.bot.idle and not self.unread() and not self.unanswered()):
                    await self.keep_alive()
                    for prompt in self.waiting():
                        await self.respond(prompt)
                    if self.bot.idle:
                        await self._revive()
                    await asyncio.sleep(self.poll_seconds)

    async def keep_alive(self):
        if self.bot.crashed and not self.bot.alive:
            await self.kill()
            await self.bot.fork()

    async def _revive(self):
        """A run that three kills in a row have failed parks what it had not read, and keeps what it had."""
        for thread in self.threads:
            for post in self.stage.posts(thread):
                if "Run" in post.buttons and self.bot.query("SELECT 1 FROM threads WHERE status = 'kept'"):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.stage.click(post, "Run"), 2)
                elif "Failed: I restarted" in post.text and post.id not in self._handled:
                    self._handled.add(post.id)
                    await self.stage.say(thread, self._word(), wait=False)

    async def left_behind(self):
        await self.kill()
        return self.strays

    async def faults(self):
        unfinished = [] if self.bot.idle else ["a thread never came to rest"]
        strays = await self.left_behind()
        deployed = Counter(self.deployed())
        return {
            "lost": self.unread(),
            "unapproved": sorted(deployed.keys() - self.approved),
            "repeated": [name for name, times in deployed.items() if times > 1],
            "doubled": [
                name for name, times in Counter(self.shown(r"(?:answer|question)-[\w-]+")).items() if times > 1
            ],
            "unanswered": self.unanswered() + unfinished,
            "stray": strays,
            "errors": [*self.stage.faults, *self.model.faults, *re.findall(r".*Traceback.*", self.bot.log)],
        }
