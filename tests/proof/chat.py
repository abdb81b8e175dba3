"""One thread on a platform in memory: what people did and what it shows, and an adapter that can fail or die."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from bot.chat.adapter import Adapter, Limits, Rate, RateLimited, Refused, Sent, ShutOut, Unreachable
from bot.core.inputs import Person, Reaction, ThreadRef
from bot.core.posts import Post

THREAD = ThreadRef("memory", "thread", "channel")
PEOPLE = {name: Person(name, name) for name in ("alice", "bob", "carol", "mallory")}
ALLOWED = ("alice", "bob", "carol")
SECRET = "hunter2-token"
MAX_SIZE = 2_500
_THE_BOT = Person("bot", "", bot=True)
_SCARCE = {operation: Rate(per_second=2, burst=2) for operation in ("send", "react")}


def text_of(post):
    return "\n".join(block.text for block in post.blocks)


@dataclass
class Shown:
    id: str
    key: str
    at: float
    first: Post
    post: Post  # after edits
    attached: str = ""  # the text of its files or, for a prompt, of the file that it points to

    @property
    def text(self):
        return self.attached + text_of(self.post)

    @property
    def open(self):
        return self.post.kind in ("question", "approval") and self.post == self.first


@dataclass
class Chat:
    messages: dict = field(default_factory=dict)  # as they read now
    shown: list = field(default_factory=list)
    buttons: list = field(default_factory=list)  # all that were ever shown, since a client may be behind
    reactions: list = field(default_factory=list)
    whispers: list = field(default_factory=list)  # who was told, and what

    def of_kind(self, *kinds):
        return [shown for shown in self.shown if shown.post.kind in kinds]


class MemoryAdapter(Adapter):
    name = THREAD.platform
    limits = Limits(max_size=MAX_SIZE)

    def __init__(self, life):
        self._life, self._world, self._chat = life, life.world, life.world.chat
        if life.world.is_paced:
            self.limits = replace(self.limits, rates=_SCARCE, max_files=3, whispers_in_place=True, sees_gaps=True)

    async def run(self, port):
        """The world delivers the inputs."""

    async def _travel(self, fault=""):
        await self._world.lag()
        if self._life.dead or (fault and self._world.fails(fault)):
            raise Unreachable("The platform did not answer.")

    async def send(self, thread, post, key):
        world = self._world
        self._life.attempts("a post")
        self._life.reach("before", "send")
        await self._travel("send")
        if world.fails("rate"):
            raise RateLimited(1)
        if world.fails("refusal"):
            raise Refused("Not in that form.")
        if world.fails("shut out"):
            raise ShutOut("Not in this channel.")
        attached = "".join(Path(file.path).read_text() + "\n" for file in post.files)
        if post.is_prompt and ".txt, above" in post.text:
            attached = next(each.attached for each in reversed(self._chat.shown) if each.post.file)
        shown = Shown(f"post{len(self._chat.shown)}", key, world.now, post, post, attached)
        world.promises.posted(shown)
        self._chat.shown.append(shown)
        self._chat.buttons += post.buttons
        self._life.reach("after", "send")
        await self._travel("send's reply")
        return Sent(shown.id, shown.at)

    async def edit(self, thread, message_id, post):
        self._life.attempts("an edit")
        await self._travel("edit")
        next(shown for shown in self._chat.shown if shown.id == message_id).post = post
        self._chat.buttons += [button for button in post.buttons if button not in self._chat.buttons]

    async def react(self, message_id, emoji):
        self._life.attempts("a reaction")
        await self._travel("edit")
        if emoji == "🛑":
            self._chat.reactions.append(Reaction(message_id, _THE_BOT, emoji, self._world.now, is_ours=True))

    async def whisper(self, message, text):
        await self._travel("edit")
        self._chat.whispers.append((message.author.id, text))

    async def _read(self, look):
        await self._travel("read")
        found = look()
        await self._travel()
        return found

    async def find(self, thread, post, key, since):
        sent = (Sent(shown.id, shown.at) for shown in self._chat.shown if shown.key == key and shown.at > since)
        return await self._read(lambda: next(sent, None))

    async def history(self, thread, since):
        return await self._read(lambda: [each for each in self._chat.messages.values() if each.at >= since])

    async def missed(self, since, channels):
        return await self.history(THREAD, since)

    async def reactions(self, message_id):
        return await self._read(lambda: [each for each in self._chat.reactions if each.message_id == message_id])
