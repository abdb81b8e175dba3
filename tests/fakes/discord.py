"""A strict loopback Discord: REST on top of the world's state and gateway."""

import json
import re
import time
from collections import Counter

from aiohttp import web

from tests.fakes import discord_world as d
from tests.fakes.stages.base import stream

LIMITS = {"send": (5, 5), "edit": (5, 5), "delete": (5, 5), "react": (1, 0.25), "global": (50, 1)}  # calls, seconds
LIMITS |= {"typing": (5, 5), "start_thread": (50, 300)}
MAX_UPLOAD = 10 * 1024 * 1024
MESSAGE_FIELDS = {"content", "components", "allowed_mentions", "flags", "tts", "attachments", "embeds"}
MESSAGE_FIELDS |= {"nonce", "enforce_nonce", "message_reference"}


class Rejected(Exception):
    def __init__(self, status, code, message):
        self.status, self.body = status, {"code": code, "message": message}


def reply(body, status=200, headers=None):
    # discord.py parses a body only if the content type has no charset.
    if body is None:
        return web.Response(status=204, headers=headers)
    return web.Response(body=json.dumps(body).encode(), status=status, content_type="application/json", headers=headers)


def require(condition, what):
    if not condition:
        raise Rejected(400, 50035, f"Invalid Form Body: {what}")


class FakeDiscord(d.World):
    def __init__(self, limited=False, speed=1):
        super().__init__()
        self.limited, self.speed = limited, speed
        self.calls = Counter()  # by handler name
        self.rate_limited = 0
        self.commands, self.interactions, self.nonces, self.windows = [], {}, {}, {}
        self.application = {"bot_public": False}
        self.gates = {}  # handler name: an event that its calls wait for
        self.failure = None
        self.closed_dms = set()
        self.threads_full = False
        self.thread_limit = (10_000, 300)  # unless it is `limited`
        self.typed = Counter()  # by channel
        self.hidden = set()  # channels that the bot may not see
        self.blocked_words = None  # a pattern for which AutoMod refuses a message

    async def start(self):
        app = web.Application(client_max_size=2 * MAX_UPLOAD)
        app.router.add_get("/gateway", self.gateway)
        app.router.add_get("/attachments/{id}", self.attachment)
        message = "/channels/{channel}/messages/{message}"
        for method, path, handler in [
            ("GET", "/users/@me/guilds", self.get_guilds),
            ("POST", "/users/@me/channels", self.open_dm),
            ("GET", "/users/{user}", self.get_user),
            ("GET", "/oauth2/applications/@me", self.get_application),
            ("GET", "/applications/{application}/commands", self.get_commands),
            ("PUT", "/applications/{application}/commands", self.put_commands),
            ("GET", "/guilds/{guild}", self.get_guild),
            ("GET", "/guilds/{guild}/members/{user}", self.get_member),
            ("GET", "/channels/{channel}", self.get_channel),
            ("PATCH", "/channels/{channel}", self.edit_channel),
            ("GET", "/channels/{channel}/threads/archived/public", self.get_archived),
            ("GET", "/channels/{channel}/messages", self.get_messages),
            ("POST", "/channels/{channel}/messages", self.send),
            ("POST", "/channels/{channel}/typing", self.typing),
            ("GET", message, self.get_message),
            ("PATCH", message, self.edit),
            ("DELETE", message, self.delete),
            ("POST", message + "/threads", self.start_thread),
            ("PUT", message + "/reactions/{emoji}/@me", self.react),
            ("GET", message + "/reactions/{emoji}", self.get_reactors),
            ("POST", "/interactions/{id}/{token}/callback", self.respond),
            ("POST", "/webhooks/{application}/{token}", self.follow_up),
            ("*", "/{path:.*}", self.unknown),
        ]:
            app.router.add_route(method, "/api/v10" + path, self._endpoint(handler))
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def close(self):
        await self.cut()
        await self._runner.cleanup()

    def _endpoint(self, handler):
        async def serve(request):
            name, path, headers = handler.__name__, dict(request.match_info), {}
            self.calls[name] += 1
            if name in self.gates:
                self.changed()
                await self.gates[name].wait()
            try:
                if "token" not in path:
                    if request.headers.get("Authorization") != f"Bot {self.token}":
                        raise Rejected(401, 0, "401: Unauthorized")
                    if refusal := self._spend("global", "", {}) or self._spend(name, path.get("channel"), headers):
                        return refusal
                body = await self._body(request)
                if "channel" in path and path["channel"] not in self.channels:
                    raise Rejected(404, 10003, "Unknown Channel")
                if path.get("channel") in self.hidden:
                    raise Rejected(403, 50001, "Missing Access")
                if "message" in path:
                    path["message"] = self.messages[path["channel"]].get(path["message"])
                    if not path["message"]:
                        raise Rejected(404, 10008, "Unknown Message")
                if self.is_down(name):  # not a 500, on which discord.py would sleep and retry by itself
                    raise Rejected(503, 0, "Service Unavailable")
                result = await handler(body, **path)
                if name == "send" and self.failure == "after":
                    self.failure = None
                    raise ConnectionResetError
                return reply(result, headers=headers)
            except Rejected as error:
                if error.body["code"] in (50035, 50006, 40060):
                    self.faults.append(f"{request.method} {request.path}: {error.body['message']}")
                return reply(error.body, error.status, headers)
            except ConnectionError:
                if request.transport:
                    request.transport.abort()
                return web.Response()
            finally:
                self.changed()

        return serve

    async def _body(self, request):
        if request.content_type == "multipart/form-data":
            form = await request.post()
            files = {}
            for part in form.values():
                if isinstance(part, web.FileField):
                    with part.file:
                        files[part.filename] = part.file.read()
            return {**json.loads(form["payload_json"]), "_files": files}
        return await request.json() if request.can_read_body else dict(request.query)

    def _spend(self, bucket, channel, headers):
        """Count a call, and return the 429 if it is one too many."""
        limits = LIMITS if self.limited else {"start_thread": self.thread_limit}
        if bucket not in limits:
            # Without these headers discord.py makes one call at a time.
            headers.update({"X-RateLimit-Limit": "999", "X-RateLimit-Remaining": "998", "X-RateLimit-Reset-After": "0"})
            return None
        (limit, seconds), now = limits[bucket], time.monotonic()
        ends, used = self.windows.get((bucket, channel, limit), (0, 0))
        if now >= ends:
            ends, used = now + seconds / self.speed, 0
        self.windows[bucket, channel, limit] = ends, used + 1
        headers.update({"X-RateLimit-Limit": str(limit), "X-RateLimit-Remaining": str(max(0, limit - used - 1))})
        headers.update(
            {"X-RateLimit-Reset-After": f"{ends - now:.6f}", "X-RateLimit-Bucket": bucket, "Via": "1.1 fake"}
        )
        if used < limit:
            return None
        self.rate_limited += 1
        return reply(
            {"message": "Rate limited.", "retry_after": ends - now, "global": bucket == "global"}, 429, headers
        )

    def _permit(self, channel, permission):
        if self.channels[channel]["type"] != d.DM and ~self.permissions & (permission | d.VIEW):
            raise Rejected(403, 50013, "Missing Permissions")

    def _refuse_if_archived(self, channel):
        if self.is_archived(channel):
            raise Rejected(400, 50083, "Thread is archived")

    def _fields(self, body):
        """Validate a message's body, and return what to store of it."""
        content, rows = (body.get("content") or "").strip(), body.get("components") or []
        require(set(d.public(body)) <= MESSAGE_FIELDS, f"unknown field in {sorted(body)}")
        require(len(body.get("content") or "") <= 2000, "content over 2000")
        if not (content or rows or body.get("_files")):
            raise Rejected(400, 50006, "Cannot send an empty message")
        require(len(rows) <= 5 and all(r["type"] == 1 and 1 <= len(r["components"]) <= 5 for r in rows), "rows")
        buttons = [button for row in rows for button in row["components"]]
        require(all(1 <= len(b["label"]) <= 80 and 1 <= len(b["custom_id"]) <= 100 for b in buttons), "button")
        require(len({button["custom_id"] for button in buttons}) == len(buttons), "repeated custom_id")
        allowed = body.get("allowed_mentions") or {"parse": ["users", "roles", "everyone"]}
        parse, pings = allowed.get("parse", []), []
        for kind, pattern in ("users", r"<@!?(\d+)>"), ("roles", r"<@&(\d+)>"):
            listed = [str(id) for id in allowed.get(kind, [])]
            require(len(listed) <= 100 and not (listed and kind in parse), "allowed_mentions")
            real = self.users if kind == "users" else [self.oncall, self.bot_role]
            pings += [id for id in re.findall(pattern, content) if id in real and (kind in parse or id in listed)]
        if "everyone" in parse and re.search("@(everyone|here)", content):
            pings.append("everyone")
        flags = {"flags": body["flags"]} if "flags" in body else {}
        return {"content": content, "components": rows, "_pings": list(dict.fromkeys(pings)), **flags}

    async def attachment(self, request):
        if "Authorization" in request.headers:
            self.faults.append("the token was sent to the file host")
        data = self.files.get(request.match_info["id"])
        return web.Response(status=404) if data is None else await stream(request, data)

    async def unknown(self, body, path):
        require(False, "no such route")

    async def get_user(self, body, user):
        return self.users[self.bot if user == "@me" else user]

    async def get_guilds(self, body):
        return [{"id": self.guild, "name": "Acme", "permissions": str(self.permissions)}]

    async def get_guild(self, body, guild):
        return self.guild_payload()

    async def get_application(self, body):
        app = {"id": self.bot, "name": "steerbot", "description": "", "icon": None, "owner": self.users[self.bot]}
        app.update(bot_require_code_grant=False, verify_key="", flags=self.content_intent << 19)
        return {**app, **self.application}

    async def get_commands(self, body, application):
        return self.commands

    async def put_commands(self, body, application):
        slash = [command for command in body if command["type"] == 1]
        for menu in [command for command in body if command["type"] != 1]:
            require(len(menu["name"]) <= 32 and not menu.get("description"), "a menu's entry")
            menu["description"] = ""
        for entry in slash + [option for command in slash for option in command["options"]]:
            require(re.fullmatch(r"[-_a-z0-9]{1,32}", entry["name"]) and 1 <= len(entry["description"]) <= 100, "name")
            for default in [key for key in ("options", "required") if not entry.get(key, True)]:
                del entry[default]  # Discord does not echo defaults
        self.commands = [{**command, "id": self.untimed_id(), "application_id": application} for command in body]
        return self.commands

    async def get_member(self, body, guild, user):
        if user not in self.members:
            raise Rejected(404, 10007, "Unknown Member")
        return self.member(user)

    async def open_dm(self, body):
        return self.channels[self.direct_channel(str(body["recipient_id"]))]

    async def get_channel(self, body, channel):
        return self.channels[channel]

    async def edit_channel(self, body, channel):
        require(body == {"archived": False}, "only unarchiving needs no Manage Threads")
        await self._unarchive(channel)
        return self.channels[channel]

    async def _unarchive(self, channel):
        if self.is_archived(channel):
            if self.channels[channel]["thread_metadata"]["locked"]:
                raise Rejected(403, 160005, "Thread is locked")
            await self.archive(channel, False)

    async def get_archived(self, body, channel):
        self._permit(channel, d.HISTORY)
        threads = [c for c in self.channels.values() if c.get("parent_id") == channel and self.is_archived(c["id"])]
        return {"threads": threads[::-1][: int(body["limit"])], "members": [], "has_more": False}

    async def get_messages(self, body, channel):
        self._permit(channel, d.HISTORY)
        require(1 <= int(body["limit"]) <= 100 and set(body) <= {"limit", "before"}, "history query")
        before = int(body.get("before", 1 << 63))
        newest = [message for id, message in reversed(self.messages[channel].items()) if int(id) < before]
        return [self.payload(message) for message in newest[: int(body["limit"])]]

    async def get_message(self, body, channel, message):
        self._permit(channel, d.HISTORY)
        return self.payload(message)

    async def send(self, body, channel):
        kind, files, nonce = self.channels[channel]["type"], body.get("_files", {}), str(body.get("nonce", ""))
        self._permit(channel, (d.SEND_IN_THREADS if kind == d.THREAD else d.SEND) | (d.ATTACH if files else 0))
        if self.failure == "forever":
            raise Rejected(403, 50001, "Missing Access")
        if kind == d.FORUM:
            raise Rejected(400, 50008, "Cannot send messages in a non-text channel")
        if kind == d.DM and self.channels[channel]["recipients"][0]["id"] in self.closed_dms:
            raise Rejected(403, 50007, "Cannot send messages to this user")
        if any(len(data) > MAX_UPLOAD for data in files.values()):
            raise Rejected(413, 40005, "Request entity too large")
        require(len(nonce) <= 25, "nonce over 25")
        require(len(files) <= 10, "over ten files")
        if self.blocked_words and re.search(self.blocked_words, body.get("content") or ""):
            raise Rejected(400, 200000, "Message was blocked by automatic moderation")
        fields = self._fields(body)
        expires, message = self.nonces.get(nonce, (0, None))
        if not (body.get("enforce_nonce") and time.monotonic() < expires):
            await self._unarchive(channel)
            reply_to = str(body.get("message_reference", {}).get("message_id"))
            message = self.add_message(channel, self.bot, files=files, reply_to=reply_to, _nonce=nonce, **fields)
            self.nonces[nonce] = time.monotonic() + 120 / self.speed, message
            await self.emit_message("MESSAGE_CREATE", message)
        return {**self.payload(message), "nonce": nonce}

    async def typing(self, body, channel):
        self.typed[channel] += 1

    async def edit(self, body, channel, message):
        self._refuse_if_archived(channel)
        require(message["author"]["id"] == self.bot, "someone else's message")
        message.update(self._fields({"components": message["components"], **body}), edited_timestamp=d.now())
        await self.emit_message("MESSAGE_UPDATE", message)
        return self.payload(message)

    async def delete(self, body, channel, message):
        require(message["author"]["id"] == self.bot, "someone else's message")
        await self.remove_message(channel, message["id"])

    async def start_thread(self, body, channel, message):
        self._permit(channel, d.MAKE_THREADS)
        require(self.channels[channel]["type"] == d.TEXT, "threads start in text channels")
        require(1 <= len(body["name"].strip()) <= 100, "thread name")
        require(body["auto_archive_duration"] in (60, 1440, 4320, 10080), "auto_archive_duration")
        if message["id"] in self.channels:
            raise Rejected(400, 160004, "A thread has already been created for this message")
        if self.threads_full:
            raise Rejected(400, 160006, "Maximum number of active threads reached")
        return await self.add_thread(channel, message["id"], body["name"], self.bot)

    async def react(self, body, channel, message, emoji):
        self._permit(channel, d.REACT | d.HISTORY)
        self._refuse_if_archived(channel)
        require(not emoji.isascii(), "unknown emoji")
        await self.add_reaction(message, emoji, self.bot)

    async def get_reactors(self, body, channel, message, emoji):
        users = sorted(user for user in message["_reactions"].get(emoji, ()) if int(user) > int(body.get("after", 0)))
        return [self.users[user] for user in users[: int(body["limit"])]]

    async def respond(self, body, id, token):
        interaction = self.interactions[token]
        if interaction["response"]:
            raise Rejected(400, 40060, "Interaction has already been acknowledged")
        if time.monotonic() - interaction["at"] > 3:
            raise Rejected(404, 10062, "Unknown interaction")
        require(body["type"] in ((4, 5, 6) if interaction["type"] == 3 else (4, 5)), "response type")
        if body["type"] == 4:
            self._answer(interaction, body["data"])
        interaction["response"] = body["type"]
        return {"interaction": {"id": id, "type": interaction["type"]}}

    async def follow_up(self, body, application, token):
        require(self.interactions[token]["response"], "follow-up before a response")
        return self.payload(self._answer(self.interactions[token], body))

    def _answer(self, interaction, body):
        require(body.get("flags", 0) & d.EPHEMERAL, "a reply to an interaction must be private")
        interaction["replies"].append(self.new_message(interaction["channel"], self.bot, **self._fields(body)))
        return interaction["replies"][-1]

    async def interact(self, type, channel, user, data, message=None):
        """Returns the interaction's record, and its event's receipt."""
        id = self.new_id()
        record = {"type": type, "channel": channel, "at": time.monotonic(), "response": None, "replies": []}
        self.interactions[f"token{id}"] = record
        event = {"id": id, "application_id": self.bot, "type": type, "token": f"token{id}", "version": 1, "data": data}
        event.update(channel=self.channels[channel], channel_id=channel, attachment_size_limit=MAX_UPLOAD)
        if self.channels[channel]["type"] == d.DM:
            event["user"] = self.users[user]
        else:
            allowed = 0 if channel in self.hidden else self.permissions
            event.update(guild_id=self.guild, member=self.member(user), app_permissions=str(allowed))
        if message:
            event["message"] = self.payload(message)
        return record, await self.emit("INTERACTION_CREATE", event)
