"""The state of a fake Discord, and its gateway: one server, its people, channels and messages."""

import asyncio
import itertools
import json
import mimetypes
import re
import time
from collections import Counter
from datetime import UTC, datetime

from aiohttp import WSMsgType, web

from tests.fakes.stages.base import Watched

EPOCH = 1420070400000
TEXT, DM, VOICE, THREAD, FORUM = 0, 1, 2, 11, 15
VIEW, SEND, REACT, ATTACH, HISTORY, MAKE_THREADS, SEND_IN_THREADS = (1 << n for n in (10, 11, 6, 15, 16, 35, 38))
GUILDS, MESSAGES, REACTIONS, DM_MESSAGES, DM_REACTIONS, CONTENT = (1 << n for n in (0, 9, 10, 12, 13, 15))
MEMBERS_OR_PRESENCES = 1 << 1 | 1 << 8
SUPPRESS_EMBEDS, EPHEMERAL = 4, 64


def _id_of_now():
    return (int(time.time() * 1000) - EPOCH) << 22


def now():
    return datetime.now(UTC).isoformat()


def public(record):
    """Keys that start with an underscore are the fake's own."""
    return {key: value for key, value in record.items() if not key.startswith("_")}


class World(Watched):
    token = "fake.discord.token"

    def __init__(self):
        super().__init__()
        self._last_id = 0
        self._serials = itertools.count(1)
        self.url = ""
        self.faults = []
        self.outages = Counter()  # how many more calls of each handler get a 503
        self.content_intent = True
        self.permissions = VIEW | SEND | REACT | ATTACH | HISTORY | MAKE_THREADS | SEND_IN_THREADS
        self.everyone = 0  # the permissions of the default role
        self.users, self.members, self.channels, self.messages, self.files = {}, {}, {}, {}, {}
        self.guild, self.bot_role, self.oncall = self.untimed_id(), self.untimed_id(), self.untimed_id()
        self.bot = self.add_user("steerbot", bot=True, roles=[self.bot_role])
        self.socket = self.session = None
        self.identifies = 0
        self.reachable = asyncio.Event()
        self.reachable.set()

    def new_id(self):
        """An id is a time in milliseconds. On a real network, one action never follows another within the same one."""
        while (now := _id_of_now()) == self._last_id:
            pass
        self._last_id = now
        return str(self._last_id)

    def untimed_id(self):
        """For what is never put in order by time, and so need not wait for a millisecond of its own."""
        return str(_id_of_now() + next(self._serials))

    def add_user(self, name, bot=False, roles=(), flags=0, member=True):
        id = self.untimed_id()
        self.users[id] = {"id": id, "username": name, "discriminator": "0", "avatar": None, "bot": bot}
        if member:
            self.members[id] = {"roles": list(roles), "flags": flags, "joined_at": now(), "deaf": False, "mute": False}
        return id

    def member(self, user):
        return {**self.members[user], "user": self.users[user]}

    def guild_payload(self):
        own = {"permissions": str(self.permissions), "managed": True, "tags": {"bot_id": self.bot}}
        roles = [
            {"id": self.guild, "name": "@everyone", "permissions": str(self.everyone)},
            {"id": self.oncall, "name": "oncall", "permissions": "0", "position": 1, "mentionable": True},
            {"id": self.bot_role, "name": "steerbot", "position": 2, **own},
        ]
        return {"id": self.guild, "name": "Acme", "unavailable": False, "roles": roles, "owner_id": "1"}

    def add_channel(self, type, id=None, **fields):
        id = id or self.new_id()
        if type != DM:
            fields = {"guild_id": self.guild, "name": "general", "position": 0, "permission_overwrites": [], **fields}
        self.channels[id] = {"id": id, "type": type, "last_message_id": None, **fields}
        self.messages[id] = {}
        return id

    def direct_channel(self, user):
        found = (id for id, channel in self.channels.items() if channel.get("recipients") == [self.users[user]])
        return next(found, None) or self.add_channel(DM, recipients=[self.users[user]])

    async def add_thread(self, parent, id, name, owner):
        metadata = {"archived": False, "locked": False, "auto_archive_duration": 1440, "archive_timestamp": now()}
        counts = {"message_count": 0, "member_count": 1}
        self.add_channel(THREAD, id, parent_id=parent, name=name, owner_id=owner, thread_metadata=metadata, **counts)
        await self.emit("THREAD_CREATE", {**self.channels[id], "newly_created": True})
        if id in self.messages[parent]:
            self.add_message(id, owner, "", type=21)
            await self.emit_message("MESSAGE_UPDATE", self.messages[parent][id])
        return self.channels[id]

    async def archive(self, thread, archived=True, locked=False):
        self.channels[thread]["thread_metadata"].update(archived=archived, locked=locked, archive_timestamp=now())
        await self.emit("THREAD_UPDATE", self.channels[thread])

    def is_archived(self, channel):
        return self.channels[channel].get("thread_metadata", {}).get("archived", False)

    def new_message(self, channel, author, content, files=None, reply_to=None, **fields):
        message = {"id": self.new_id(), "channel_id": channel, "author": self.users[author], "content": content.strip()}
        message.update(type=0, timestamp=now(), edited_timestamp=None, tts=False, pinned=False, flags=0)
        message.update(mention_everyone=False, mention_roles=[], attachments=[], embeds=[], components=[])
        message.update({"_reactions": {}, "_own_reactions": [], "_pings": [], "_nonce": "", **fields})
        for name, data in (files or {}).items():
            id = self.new_id()
            self.files[id] = data
            url = f"{self.url}/attachments/{id}"
            message["attachments"].append(
                {
                    "id": id,
                    "filename": name,
                    "content_type": mimetypes.guess_type(name)[0],
                    "size": len(data),
                    "url": url,
                    "proxy_url": url,
                }
            )
        if reply_to in self.messages[channel]:
            message.update(type=19, message_reference={"channel_id": channel, "message_id": reply_to})
        return message

    def add_message(self, channel, author, content, **fields):
        message = self.new_message(channel, author, content, **fields)
        self.messages[channel][message["id"]] = message
        self.channels[channel]["last_message_id"] = message["id"]
        self.changed()
        return message

    def payload(self, message, nested=False):
        """A message as REST returns it: with no member and no nonce."""
        named = re.findall(r"<@!?(\d+)>", message["content"])
        payload = {**public(message), "mentions": [self.users[id] for id in named if id in self.users]}
        payload["reactions"] = [
            {"emoji": {"id": None, "name": emoji}, "count": len(users), "me": self.bot in users}
            for emoji, users in message["_reactions"].items()
        ]
        if "message_reference" in message and not nested:
            earlier = self.messages[message["channel_id"]].get(message["message_reference"]["message_id"])
            payload["referenced_message"] = earlier and self.payload(earlier, nested=True)
        return payload

    async def emit_in(self, channel, name, data, user=None):
        """Send an event about a channel, if the bot's intents cover it."""
        if self.channels[channel]["type"] == DM:
            return await self.emit(name, data, DM_REACTIONS if "REACTION" in name else DM_MESSAGES)
        member = {"member": self.member(user)} if user in self.members else {}
        return await self.emit(
            name, {**data, **member, "guild_id": self.guild}, REACTIONS if "REACTION" in name else MESSAGES
        )

    async def emit_message(self, name, message):
        data = self.payload(message)
        hidden = "guild_id" in self.channels[message["channel_id"]] and self.users[self.bot] not in data["mentions"]
        if hidden and self.session and not self.session["intents"] & CONTENT:
            data.update(content="", attachments=[], embeds=[])
        return await self.emit_in(message["channel_id"], name, data, message["author"]["id"])

    async def add_reaction(self, message, emoji, user):
        message["_reactions"].setdefault(emoji, {})[user] = True
        if user == self.bot and emoji not in message["_own_reactions"]:
            message["_own_reactions"].append(emoji)
        self.changed()
        data = {"channel_id": message["channel_id"], "message_id": message["id"], "user_id": user, "type": 0}
        data.update(emoji={"id": None, "name": emoji}, burst=False)
        return await self.emit_in(message["channel_id"], "MESSAGE_REACTION_ADD", data, user)

    async def remove_message(self, channel, id):
        del self.messages[channel][id]
        self.changed()
        return await self.emit_in(channel, "MESSAGE_DELETE", {"id": id, "channel_id": channel})

    async def emit(self, name, data, intent=GUILDS):
        """Returns a receipt that the event carries too, or None if it was not sent."""
        session = self.session
        if not session or not session["intents"] & intent:
            return None
        session["sequence"] += 1
        receipt = self.new_id()
        frame = json.dumps({"op": 0, "t": name, "s": session["sequence"], "d": {**data, "x_receipt": receipt}})
        if not self.socket:
            session["backlog"].append(frame)
            return None
        try:
            await self.socket.send_str(frame)
        except ConnectionError:  # the bot was killed
            return None
        return receipt

    async def cut(self, resumable=False):
        """Close the bot's socket, and leave new ones hanging until `reachable` is set."""
        self.reachable.clear()
        socket, self.socket = self.socket, None
        if not resumable:
            self.session = None
        if socket:
            await socket.close(code=4000)
        self.changed()

    def is_down(self, handler):
        self.outages[handler] -= (down := self.outages[handler] > 0)
        return down

    async def gateway(self, request):
        await self.reachable.wait()
        if self.is_down("gateway"):
            return web.Response(status=503)
        socket = web.WebSocketResponse(timeout=1)
        if (request.query.get("v"), request.query.get("encoding")) != ("10", "json"):
            self.faults.append(f"gateway query {request.query_string}")
        try:
            await socket.prepare(request)
            await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
            async for frame in socket:
                if frame.type is WSMsgType.TEXT:
                    await self._hear(socket, **frame.json())
        except ConnectionError:
            return web.Response()
        finally:
            if self.socket is socket:
                self.socket = self.session = None
                self.changed()
        return socket

    async def _hear(self, socket, op, d):
        if op == 1:
            await socket.send_json({"op": 11})
        elif op not in (2, 6):
            self.faults.append(f"gateway opcode {op}")
        elif d["token"] != self.token:
            await socket.close(code=4004)
        elif op == 6 and not (self.session and self.session["id"] == d["session_id"]):
            await socket.send_json({"op": 9, "d": False})
        elif op == 6:
            while self.session["backlog"]:
                await socket.send_str(self.session["backlog"].pop(0))
            self.socket = socket
            await self.emit("RESUMED", {})
        elif d["intents"] & (MEMBERS_OR_PRESENCES | (0 if self.content_intent else CONTENT)):
            await socket.close(code=4014)
        else:
            await self._identify(socket, d["intents"])
        self.changed()

    async def _identify(self, socket, intents):
        self.identifies += 1
        self.socket, self.session = socket, {"id": self.untimed_id(), "intents": intents, "sequence": 0, "backlog": []}
        ready = {"v": 10, "user": self.users[self.bot], "guilds": [{"id": self.guild, "unavailable": True}]}
        ready.update(session_id=self.session["id"], resume_gateway_url=self.url.replace("http", "ws") + "/gateway")
        await self.emit("READY", {**ready, "application": {"id": self.bot, "flags": 0}})
        guild = self.guild_payload()
        guild["members"] = [self.member(self.bot)]
        guild["channels"] = [each for each in self.channels.values() if each["type"] not in (DM, THREAD)]
        guild["threads"] = [c for c in self.channels.values() if c["type"] == THREAD and not self.is_archived(c["id"])]
        await self.emit("GUILD_CREATE", guild)
