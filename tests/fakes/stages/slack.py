"""Slack as the people on it see it."""

import asyncio
import mimetypes
import re
from contextlib import suppress
from xml.sax.saxutils import escape

from adapters.slack import platform
from tests.fakes.slack import APP_TOKEN, BOT_TOKEN, BOT_USER, EMOJI, TEAM, FakeSlack
from tests.fakes.stages.base import Stage, paced

PEOPLE = {
    "alice": {},
    "bob": {},
    "mallory": {},
    "guest": {"is_restricted": True},
    "outsider": {"team_id": "T0ELSEWHERE"},
    "alertbot": {"is_bot": True},
}
EMOJI_NAMES = {emoji.rstrip("\ufe0f"): name for name, emoji in EMOJI.items()}
# A click's private reply follows its acknowledgement, so only silence shows that there is none. Counting round
# trips, not seconds, keeps that true on a busy machine.
REPLY_ROUND_TRIPS = 30


def encode(text):
    """What Slack makes of typed text."""
    return re.sub(r"https?://[^\s]*[^\s.,)]", r"<\g<0>>", escape(text))


class SlackStage(Stage):
    """With `limited`, both sides keep to Slack's rate limits, on a clock that runs `speed` times as fast.

    Whatever happens while no bot is connected is never sent as an event, so only catching up finds it.
    """

    name = "slack"

    def __init__(self, limited=False, speed=1, channels=1):
        super().__init__()
        self.fake = fake = FakeSlack(self.changed, limited, speed)
        self.faults = fake.faults
        self.ids = {"oncall": "S0ONCALL"}
        self.channels = [f"C{index:08d}" for index in range(channels)]
        self.channel = self.channels[0]
        fake.channels.update({channel: {} for channel in self.channels})
        for name, traits in PEOPLE.items():
            self.add_person(name, **traits)
        fake.names[self.ids["oncall"]] = "oncall"
        fake.groups[self.ids["oncall"]] = [self.ids["bob"]]

    def add_person(self, name, **traits):
        who = self.ids[name] = f"U0{name.upper()}"
        self.fake.names[who] = name
        self.fake.users[who] = {"id": who, "team_id": TEAM, "name": name, "profile": {"display_name": name}, **traits}

    async def start(self):
        await self.fake.start()
        self.env = {
            "SLACK_BOT_TOKEN": BOT_TOKEN,
            "SLACK_APP_TOKEN": APP_TOKEN,
            "SLACK_API_URL": f"{self.fake.url}/api/",
        }

    async def close(self):
        await self.fake.close()

    def adapter(self, **settings):
        adapter = platform.adapter(self.env | settings)
        adapter.limits = paced(adapter.limits, self.fake.speed if self.fake.limited else None)
        return adapter

    async def ready(self):
        await self.until(lambda: self.fake.sockets.current is not None)

    async def mention(self, text, user="alice", files=None, wait=True, channel=0):
        return await self.write(self.channels[channel], None, f"<@{BOT_USER}> {encode(text)}", user, files, wait, text)

    async def chatter(self, text, user="alice"):
        return await self.write(self.channel, None, encode(text), user, shown=text)

    async def dm(self, text, user="alice"):
        channel = f"D0{user.upper()}"
        self.fake.channels.setdefault(channel, {})
        return await self.write(channel, None, encode(text), user, shown=text)

    async def say(self, thread, text, user="alice", mention=False, to=None, files=None, wait=True):
        channel, _, root = thread.partition(":")
        opening = (f"<@{self.ids[to]}> " if to else "") + (f"<@{BOT_USER}> " if mention else "")
        return await self.write(channel, root or None, opening + encode(text), user, files, wait, text)

    async def write(self, channel, root, wire_text, user="alice", files=None, wait=True, shown="", **fields):
        """Post `wire_text` as Slack would carry it, with any further fields of the message."""
        raw = {"user": self.ids[user], "text": wire_text, **fields}
        if user == "alertbot":
            raw |= {"bot_id": "B0ALERTBOT", "bot_profile": {"name": user}}
        if files:
            stored = [
                self.fake.add_file(name, data, mimetypes.guess_type(name)[0] or "") for name, data in files.items()
            ]
            raw |= {"subtype": "file_share", "files": stored}
        seen = self.fake.add(channel, root, raw, shown or wire_text).seen
        seen.files.update(files or {})
        await self.redeliver(seen, wait)
        return seen

    async def redeliver(self, message, wait=True):
        stored = self.fake.messages[message.id]
        event = {**stored.raw, "channel": stored.channel}
        await self.fake.event(event | {"channel_type": "im" if stored.channel[0] == "D" else "channel"}, wait)
        if f"<@{BOT_USER}>" in event.get("text", "") and stored.channel[0] != "D":
            await self.fake.event(event | {"type": "app_mention"}, wait=False)

    async def edit(self, message, text):
        raw = self.fake.messages[message.id].raw
        opening = f"<@{BOT_USER}> " if raw["text"].startswith(f"<@{BOT_USER}>") else ""
        message.text = text
        await self.change(message, text=opening + encode(text), edited={"user": raw["user"], "ts": self.fake.ts()})

    async def change(self, message, **fields):
        stored = self.fake.messages[message.id]
        before = dict(stored.raw)
        stored.raw.update(fields)
        await self._announce(stored, "message_changed", message=dict(stored.raw), previous_message=before)

    async def delete(self, message):
        stored = self.fake.messages[message.id]
        self.fake.remove(stored)
        if tombstone := self.fake.channels[stored.channel].get(stored.raw["ts"]):
            await self._announce(stored, "message_changed", message=tombstone, previous_message=stored.raw)
        else:
            await self._announce(stored, "message_deleted", deleted_ts=stored.raw["ts"], previous_message=stored.raw)

    async def _announce(self, stored, subtype, **fields):
        event = {"type": "message", "subtype": subtype, "hidden": True, "channel": stored.channel, "ts": self.fake.ts()}
        await self.fake.event(event | fields)

    async def react(self, message, emoji, user="alice"):
        name = EMOJI_NAMES[emoji[0]] + ("::skin-tone-3" if re.search("[🏻-🏿]", emoji) else "")
        await self.fake.add_reaction(self.fake.messages[message.id], name, self.ids[user])

    async def click(self, message, label, user="alice", wait=True):
        """`wait=False` returns on the acknowledgement, without waiting for a private reply."""
        stored, replies = self.fake.messages[message.id], self.fake.ephemeral[self.ids[user]]
        container = {"type": "message", "channel_id": stored.channel, "message_ts": stored.raw["ts"]}
        container |= {"is_ephemeral": stored.private, "thread_ts": stored.raw.get("thread_ts")}
        payload = {
            "type": "block_actions",
            "team": {"id": TEAM},
            "user": {"id": self.ids[user]},
            "container": {name: value for name, value in container.items() if value is not None},
            "actions": [stored.buttons[label] | {"block_id": "block", "action_ts": self.fake.ts()}],
            **({} if stored.private else {"message": stored.raw}),
        }
        before, asked = len(replies), self.fake.calls["chat.postEphemeral"]
        await self.fake.sockets.deliver("interactive", payload)
        for _ in range(REPLY_ROUND_TRIPS if wait else 0):
            if self.fake.calls["chat.postEphemeral"] > asked:
                with suppress(TimeoutError):  # it may have been for someone else
                    await self.until(lambda: len(replies) > before, 1)
                break
            await self.fake.event({"type": "app_home_opened"})
        return replies[-1] if len(replies) > before else None

    async def slash(self, text, thread=None, user="alice"):
        channel = thread.partition(":")[0] if thread else self.channel
        command, text = ("/stop", "") if text == "stop" else ("/steerbot", text)
        payload = {"command": command, "text": escape(text), "team_id": TEAM, "channel_id": channel}
        payload |= {"user_id": self.ids[user], "trigger_id": self.fake.ts()}
        reply = await self.fake.sockets.deliver("slash_commands", payload)
        if reply and reply.get("response_type") != "ephemeral":
            self.faults.append(f"{command}: the reply was not private")
        return self.fake.add_private(channel, None, "slash", reply) if reply else None

    async def shortcut(self, message, user="alice"):
        stored, replies = self.fake.messages[message.id], self.fake.ephemeral[self.ids[user]]
        payload = {"type": "message_action", "callback_id": "ask", "trigger_id": self.fake.ts(), "team": {"id": TEAM}}
        payload |= {"user": {"id": self.ids[user]}, "channel": {"id": stored.channel}, "action_ts": self.fake.ts()}
        payload |= {"message": stored.raw, "message_ts": stored.raw["ts"]}
        payload["response_url"] = f"{self.fake.url}/respond/{stored.channel}/{self.ids[user]}"
        before = len(replies)
        await self.fake.sockets.deliver("interactive", payload)
        return (await self.until(lambda: replies[before:]))[0]

    async def alert(self, text):
        return await self.write(self.channel, None, encode(text), "alertbot")

    async def voice_note(self, thread, audio, transcription=None):
        file = self.fake.add_file("audio_message.m4a", audio, "audio/mp4")
        file |= {"subtype": "slack_audio", "transcription": transcription or {"status": "none"}}
        channel, _, root = thread.partition(":")
        return await self.send(channel, root, text="", subtype="file_share", files=[file])

    async def send(self, channel, root=None, user="alice", **raw):
        """A message with exactly these fields."""
        seen = self.fake.add(channel, root, {"user": self.ids[user], **raw}, raw.get("text", "")).seen
        await self.redeliver(seen)
        return seen

    async def refresh(self):
        sockets, before = self.fake.sockets, self.fake.sockets.connections
        await sockets.warn()
        await self.until(lambda: sockets.connections > before)
        await self.fake.event({"type": "app_home_opened"})  # once that is acknowledged, the greeting has been read
        await sockets.retire()

    async def shut(self, thread, announced):
        channel = thread.partition(":")[0]
        self.fake.archived.add(channel)
        if announced:
            await self.send(channel, text="archived the channel", subtype="channel_archive")

    def reads(self):
        methods = ("conversations.history", "conversations.replies", "reactions.get")
        return sum(self.fake.calls[method] for method in methods)

    async def drop(self):
        self.fake.sockets.open_for_business.clear()
        self.fake.sockets.cut()
        await asyncio.sleep(0)

    async def restore(self):
        self.fake.sockets.open_for_business.set()

    def posts(self, thread):
        return list(self.fake.posts[thread].values())

    def whispers(self, user):
        return [seen.text for seen in self.fake.ephemeral[self.ids[user]]]

    def fail_next_send(self, how):
        if how == "forever":
            self.fake.refuses_posts = True
        else:
            self.fake.failures["send"].append(how)
