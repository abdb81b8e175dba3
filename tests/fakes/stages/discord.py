"""Discord as the people on it see it."""

import asyncio
import re
from dataclasses import replace

from adapters.discord import platform
from tests.fakes import discord_world as d
from tests.fakes.discord import FakeDiscord
from tests.fakes.stages.base import Seen, Stage, paced

GUEST = 1 << 4
VOICE = 1 << 13
# Code and URLs are shown as they are; elsewhere a backslash hides before punctuation.
SHOWN = re.compile(r"```[\w+.-]*\n(.*?)\n```|(https?://[^\s<]+[^\s<.,:;\"')\]])|\\([^\w\s]|_)", re.DOTALL)
LINK_LINE = re.compile(r"\nhttps://discord\.com/channels/\S+\Z")  # from a whisper to what it is about


class DiscordStage(Stage):
    """Besides the usual people there is "stranger", who shares no server with the bot and can only DM it."""

    name = "discord"

    def __init__(self, limited=False, speed=1):
        super().__init__()
        self.fake = fake = FakeDiscord(limited, speed)
        fake.changed = self.changed
        self.faults = fake.faults
        self.channel = fake.add_channel(d.TEXT)
        self.ids = {
            "alice": fake.add_user("alice"),
            "bob": fake.add_user("bob", roles=[fake.oncall]),
            "mallory": fake.add_user("mallory"),
            "guest": fake.add_user("guest", flags=GUEST),
            "stranger": fake.add_user("stranger", member=False),
            "alertbot": fake.add_user("alertbot", bot=True),
            "oncall": fake.oncall,
        }
        self._private = {}  # replies to interactions, by `Seen.id`
        self._handled = set()  # receipts of events that an adapter in this process has finished with
        self._watched = None  # the gateway session of such an adapter
        self._client = None

    def add_person(self, name):
        self.ids[name] = self.fake.add_user(name)

    async def start(self):
        await self.fake.start()
        self.env = {
            "DISCORD_BOT_TOKEN": self.fake.token,
            "DISCORD_API_URL": f"{self.fake.url}/api/v10",
            "DISCORD_GATEWAY_URL": f"{self.fake.url.replace('http', 'ws')}/gateway",
        }

    async def close(self):
        await self.fake.close()

    def adapter(self):
        adapter = platform.adapter(self.env)
        adapter.limits = paced(adapter.limits, self.fake.speed if self.fake.limited else None)
        adapter.client.pause = 0.01
        self._watch(adapter.client)
        return adapter

    def _watch(self, client):
        """Discord has no acknowledgements, so note when the handlers that each event starts have ended."""
        self._client, started, schedule = client, [], client._schedule_event

        def note(*args, **kwargs):
            started.append(schedule(*args, **kwargs))
            return started[-1]

        def watching(name, parse):
            def parse_and_watch(data):
                started.clear()
                parse(data)
                if name == "READY":
                    self._watched = data["session_id"]
                handlers = asyncio.gather(*started, return_exceptions=True)
                handlers.add_done_callback(lambda _: (self._handled.add(data["x_receipt"]), self.changed()))

            return parse_and_watch

        def go_online(go=client._go_online):
            go()
            self.changed()

        async def on_resumed(resume=client.on_resumed):
            await resume()
            self.changed()

        client._schedule_event, client._go_online, client.on_resumed = note, go_online, on_resumed
        parsers = client._connection.parsers
        parsers.update({name: watching(name, parse) for name, parse in parsers.items()})

    async def _taken(self, receipt, wait=True):
        session = self.fake.session
        if receipt and wait and session and session["id"] == self._watched:
            await self.until(lambda: receipt in self._handled or self.fake.session is not session)

    async def ready(self):
        def connected():
            in_process = self._client and not self._client.is_closed()
            return self.fake.socket and (not in_process or self._client.online)

        await self.until(connected)

    async def post(self, channel, text, user="alice", wait=True, **fields):
        """Write in any channel or thread; `fields` are those of `World.new_message`."""
        if self.fake.is_archived(channel):
            await self.fake.archive(channel, False)
        message = self.fake.add_message(channel, self.ids[user], text, **fields)
        await self._taken(await self.fake.emit_message("MESSAGE_CREATE", message), wait)
        return self._seen(message)

    async def mention(self, text, user="alice", files=None, wait=True):
        return await self.post(self.channel, f"<@{self.fake.bot}> {text}", user, wait, files=files)

    async def chatter(self, text, user="alice"):
        seen = await self.post(self.channel, text, user)
        await self._thread(seen.thread, user)
        return seen

    async def dm(self, text, user="alice"):
        return await self.post(self.fake.direct_channel(self.ids[user]), text, user)

    async def say(self, thread, text, user="alice", mention=False, to=None, files=None, wait=True):
        named = ([self.ids[to]] if to else []) + ([self.fake.bot] if mention else [])
        text = "".join(f"<@{id}> " for id in named) + text
        return await self.post(await self._thread(thread, user), text, user, wait, files=files)

    async def _thread(self, thread, user):
        """Someone who is quicker than the bot makes the thread themselves."""
        if thread not in self.fake.channels:
            await self.fake.add_thread(self.channel, thread, "Thread", self.ids[user])
        return thread

    async def edit(self, message, text):
        stored = self.stored(message)
        mention = f"<@{self.fake.bot}> "
        stored.update(content=mention * stored["content"].startswith(mention) + text, edited_timestamp=d.now())
        await self._taken(await self.fake.emit_message("MESSAGE_UPDATE", stored))

    async def delete(self, message):
        await self._taken(await self.fake.remove_message(*message.id.split("/")))

    async def react(self, message, emoji, user="alice"):
        await self._taken(await self.fake.add_reaction(self.stored(message), str(emoji), self.ids[user]))

    async def click(self, message, label, user="alice"):
        """Like a client that is behind, this can press a button that has since been edited away."""
        stored = self.stored(message)
        data = {"component_type": 2, "custom_id": stored["_actions"][label]}
        return await self._interact(3, stored["channel_id"], user, data, stored)

    async def slash(self, text, thread=None, user="alice"):
        name, _, rest = text.partition(" ")
        await self.until(lambda: self.fake.commands or not self.fake.socket)
        if not self.fake.socket:
            return None
        (command,) = (each for each in self.fake.commands if each["name"] == name)
        options = [{"type": 3, "name": command["options"][0]["name"], "value": rest}] if rest else []
        data = {"id": command["id"], "name": name, "type": 1, "options": options}
        return await self._interact(2, await self._thread(thread, user) if thread else self.channel, user, data)

    async def shortcut(self, message, user="alice"):
        await self.until(lambda: self.fake.commands)
        (command,) = (each for each in self.fake.commands if each["type"] == 3)
        stored = self.stored(message)
        data = {"id": command["id"], "name": command["name"], "type": 3, "target_id": stored["id"]}
        data["resolved"] = {"messages": {stored["id"]: self.fake.payload(stored)}}
        return await self._interact(2, stored["channel_id"], user, data)

    async def alert(self, text):
        return await self.post(self.channel, text, "alertbot")

    async def voice_note(self, thread, audio):
        channel = await self._thread(thread, "alice")
        message = self.fake.add_message(channel, self.ids["alice"], "", files={"voice-message.ogg": audio}, flags=VOICE)
        message["attachments"][0].update(duration_secs=2.5, waveform="AAEC")
        await self._taken(await self.fake.emit_message("MESSAGE_CREATE", message))
        return self._seen(message)

    async def refresh(self):
        before = self.fake.socket
        await self.fake.cut(resumable=True)
        await self.restore()
        await self.until(lambda: self.fake.socket not in (None, before))

    async def shut(self, thread, announced):
        if announced:
            await self.fake.archive(thread, locked=True)
        else:
            self.fake.hidden.add(thread)

    def reads(self):
        return sum(self.fake.calls[name] for name in ("get_messages", "get_message", "get_reactors", "get_archived"))

    async def _interact(self, type, channel, user, data, message=None):
        session = self.fake.session
        record, receipt = await self.fake.interact(type, channel, self.ids[user], data, message)
        await self._taken(receipt)
        if receipt:
            await self.until(lambda: record["replies"] or record["response"] == 6 or self.fake.session is not session)
        if not record["replies"]:
            return None
        pages = [self._seen(page) for page in record["replies"]]
        self._private[pages[-1].id] = record["replies"][-1]
        return replace(pages[-1], text="\n".join(page.text for page in pages))

    async def redeliver(self, message):
        await self._taken(await self.fake.emit_message("MESSAGE_CREATE", self.stored(message)))

    async def drop(self):
        await self.fake.cut()

    async def restore(self):
        self.fake.reachable.set()

    def posts(self, thread):
        return [self._seen(each) for each in self._own(thread) if not each["_nonce"].startswith("whisper")]

    def whispers(self, user):
        direct = self._own(self.fake.direct_channel(self.ids[user]))
        texts = [self._seen(each).text for each in direct if each["_nonce"].startswith("whisper")]
        return [LINK_LINE.sub("", text) for text in texts]

    def fail_next_send(self, how):
        self.fake.failure = how
        self.fake.outages["send"] = int(how == "before")

    def stored(self, message):
        channel, id = message.id.split("/")
        return self._private.get(message.id) or self.fake.messages[channel][id]

    def _own(self, channel):
        """What the bot sent, without Discord's own notices in its name."""
        return [each for each in self.fake.messages.get(channel, {}).values() if each["_nonce"]]

    def _seen(self, message):
        """A snapshot, except that its list of reactions stays current."""
        channel, content = message["channel_id"], message["content"]
        actions = {
            button["label"]: button["custom_id"] for row in message["components"] for button in row["components"]
        }
        message.setdefault("_actions", {}).update(actions)
        from_bot = message["author"]["id"] == self.fake.bot
        if from_bot:
            content = re.sub(r"\A(<@&?\d+> ?)+\n", "", content)  # the line of pings
        return Seen(
            id=f"{channel}/{message['id']}",
            thread=message["id"] if self.fake.channels[channel]["type"] == d.TEXT else channel,
            text=SHOWN.sub(lambda match: match[match.lastindex].replace("`\u200b", "`"), content),
            from_bot=from_bot,
            buttons=list(actions),
            reactions=message["_own_reactions"],
            pings=message["_pings"],
            previews=bool(re.search("https?://", content)) and not message["flags"] & d.SUPPRESS_EMBEDS,
            files={file["filename"]: self.fake.files[file["id"]] for file in message["attachments"]},
        )
