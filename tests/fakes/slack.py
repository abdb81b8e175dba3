"""A strict Slack on loopback: tokens, scopes, sizes, block shapes and, if `limited`, rate limits."""

import itertools
import json
import math
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from aiohttp import web

from adapters.slack.manifest import OPTIONAL_SCOPES, SCOPES
from tests.fakes.slack_blocks import SlackError, require, show
from tests.fakes.slack_socket import Sockets
from tests.fakes.stages.base import Seen, stream

BOT_TOKEN, APP_TOKEN = "xoxb-loopback", "xapp-loopback"
TEAM, BOT_USER, BOT_ID = "T0HOME", "U0STEERBOT", "B0STEERBOT"
SCOPE_OF = {"public_channel": "channels", "private_channel": "groups", "im": "im", "mpim": "mpim"}
HISTORY = {kind: f"{scope}:history" for kind, scope in SCOPE_OF.items()}
LISTING = {kind: f"{scope}:read" for kind, scope in SCOPE_OF.items()}
# Slack publishes no burst sizes. This is half of a minute's allowance at once, and then the advised one a second.
BURST_SHARE = 0.5
POST_BURST = 4
# Method: scope, calls a minute. Scopes that depend on the arguments are checked in the method.
METHODS = {
    "auth.test": (None, 600),
    "apps.connections.open": (None, 5),
    "chat.postMessage": ("chat:write", 600),
    "chat.update": ("chat:write", 50),
    "chat.delete": ("chat:write", 50),
    "chat.postEphemeral": ("chat:write", 100),
    "agents.sessions.setStatus": ("assistant:write", 50),
    "reactions.add": ("reactions:write", 50),
    "reactions.get": ("reactions:read", 50),
    "conversations.history": (None, 50),
    "conversations.replies": (None, 50),
    "conversations.info": (None, 50),
    "conversations.members": (None, 100),
    "users.conversations": (None, 20),
    "users.list": ("users:read", 20),
    "files.info": ("files:read", 100),
    "users.info": ("users:read", 100),
    "usergroups.list": ("usergroups:read", 20),
    "files.getUploadURLExternal": ("files:write", 100),
    "files.completeUploadExternal": ("files:write", 100),
}
TAKES_JSON = ("chat.", "agents.", "reactions.add", "files.completeUploadExternal")
EMOJI = {
    "white_check_mark": "✅",
    "x": "❌",
    "+1": "👍",
    "-1": "👎",
    "octagonal_sign": "🛑",
    "eyes": "👀",
    "compass": "🧭",
    "ear": "👂",
    "black_right_pointing_double_triangle_with_vertical_bar": "⏭️",
    "tada": "🎉",
}


@dataclass
class Stored:
    channel: str
    raw: dict
    seen: Seen
    buttons: dict = field(default_factory=dict)
    private: bool = False


def is_on(value):
    return value in (True, "1", "true")


class FakeSlack:
    def __init__(self, changed, limited=False, speed=1):
        self.changed, self.limited, self.speed = changed, limited, speed
        self.sockets = Sockets(speed, changed)
        self.bot_token, self.app_token, self.scopes = BOT_TOKEN, APP_TOKEN, {*SCOPES, *OPTIONAL_SCOPES}
        self.users, self.groups, self.names = {}, {}, {}
        self.channels = {}  # id: its top-level messages by ts
        self.replies = defaultdict(dict)  # (channel, root ts): replies by ts
        self.messages = {}  # by Seen.id
        self.posts = defaultdict(dict)  # thread id: the bot's Seen by id
        self.ephemeral = defaultdict(list)  # by user id
        self.files, self.statuses, self.faults = {}, {}, []
        self.calls, self.throttled = Counter(), Counter()
        self.failures = defaultdict(deque)  # method: what befalls its next calls; "before", "after" or an error code
        self.gates = {}  # method: an event that its calls wait for
        self.refuses_posts = False
        self.refuses_blocks = set()  # kinds of block that get invalid_blocks
        self.kinds, self.members = {}, defaultdict(set)  # of channels; the kind is otherwise as its id suggests
        self.outside, self.archived = set(), set()  # channels that the bot is not in, and closed ones
        self.sends_events = True
        self.file_info, self.sessions = {}, {}
        self.file_origin = None  # Enterprise Grid redirects downloads to another host
        self.page_size = 1000
        self._recent, self._credit = defaultdict(deque), {}
        self._last_ts, self._file_ids = 0, itertools.count(1)

    async def start(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_route("*", "/api/{method}", self._api)
        app.router.add_get("/socket", self.sockets.serve)
        app.router.add_post("/upload/{id}", self._receive_file)
        app.router.add_get("/files/{id}", self._serve_file)
        app.router.add_post("/respond/{channel}/{user}", self._respond)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        for _ in range(2):
            await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url, self.second_url = (f"http://127.0.0.1:{port}" for _, port in self._runner.addresses)

    async def close(self):
        self.sockets.cut()
        await self._runner.cleanup()

    def thread_id(self, channel, root):
        """In an agent app, each message at the top level of a DM opens a session."""
        return channel if channel.startswith("D") and "assistant:write" not in self.scopes else f"{channel}:{root}"

    def ts(self):
        self._last_ts = max(self._last_ts + 1, time.time_ns() // 1000)
        return f"{self._last_ts // 10**6}.{self._last_ts % 10**6:06d}"

    def add(self, channel, root, raw, text, seen_id=None):
        ts = self.ts()
        raw = {"type": "message", "ts": ts, **raw, **({"thread_ts": root} if root else {})}
        seen = Seen(
            seen_id or f"{channel}:{ts}", self.thread_id(channel, root or ts), text, raw.get("user") == BOT_USER
        )
        stored = self.messages[seen.id] = Stored(channel, raw, seen)
        (self.replies[channel, root] if root else self.channels[channel])[ts] = raw
        if root in self.channels[channel]:
            count = len(self.replies[channel, root])
            self.channels[channel][root].update(thread_ts=root, latest_reply=ts, reply_count=count)
        if seen.from_bot:
            self.posts[seen.thread][seen.id] = seen
        return stored

    def remove(self, stored):
        ts, root = stored.raw["ts"], stored.raw.get("thread_ts")
        del self.messages[stored.seen.id]
        self.posts[stored.seen.thread].pop(stored.seen.id, None)
        if root == ts:  # its replies keep a placeholder alive
            self.channels[stored.channel][ts] = stored.raw | {"subtype": "tombstone", "user": "USLACKBOT", "text": ""}
        else:
            del (self.replies[stored.channel, root] if root else self.channels[stored.channel])[ts]

    def add_private(self, channel, root, user, arguments):
        ts = self.ts()
        seen = Seen(f"{channel}:{ts}", self.thread_id(channel, root or ts), "", from_bot=True)
        stored = Stored(channel, {"ts": ts, **({"thread_ts": root} if root else {})}, seen, private=True)
        self._display(stored, show(arguments, self.names, 40_000), unfurls=False)
        self.messages[seen.id] = stored
        self.ephemeral[user].append(seen)
        return seen

    def add_file(self, name, content, media_type="application/octet-stream"):
        file = f"F{next(self._file_ids):08d}"
        self.files[file] = content
        url = f"{self.url}/files/{file}"
        self.file_info[file] = {"id": file, "name": name, "size": len(content), "mimetype": media_type}
        self.file_info[file]["url_private"] = url
        return self.file_info[file]

    def kind_of(self, channel):
        return self.kinds.get(channel) or {"C": "public_channel", "G": "private_channel", "D": "im"}[channel[0]]

    def _is_subscribed(self, event):
        if event["type"] == "app_mention":
            return "app_mentions:read" in self.scopes
        if event["type"] == "message":
            return event["channel"] not in self.outside and HISTORY[self.kind_of(event["channel"])] in self.scopes
        return True

    async def event(self, event, wait=True):
        if not self.sends_events or not self._is_subscribed(event):
            return
        body = {"type": "event_callback", "team_id": TEAM, "event": {"event_ts": self.ts(), **event}}
        await self.sockets.deliver("events_api", body | {"event_id": f"Ev{self._last_ts}"}, wait)

    async def _api(self, request):
        method = request.match_info["method"]
        arguments = {**request.query, **await request.post()}
        if request.content_type == "application/json" and method.startswith(TAKES_JSON):
            arguments |= await request.json()
        self.calls[method] += 1
        self.changed()
        if method in self.gates:
            await self.gates[method].wait()
        if method == "apps.connections.open":
            await self.sockets.open_for_business.wait()
        try:
            require(method in METHODS, "no such method", "unknown_method")
            token = self.app_token if method == "apps.connections.open" else self.bot_token
            if request.headers.get("Authorization") != f"Bearer {token}":
                raise SlackError("invalid_auth")
            self._need(METHODS[method][0])
            posting = method in ("chat.postMessage", "files.completeUploadExternal")
            failures = self.failures["send"] if posting and self.failures["send"] else self.failures[method]
            if wait := self._throttle(method, arguments):
                return self._too_many(method, math.ceil(wait) / self.speed)
            failure = failures.popleft() if failures else "is_archived" if posting and self.refuses_posts else None
            if failure == "before":
                return web.Response(status=500, text="<html>Server error</html>", content_type="text/html")
            if failure == "ratelimited":
                return self._too_many(method, 1 / self.speed)
            if failure not in (None, "after"):
                raise SlackError(failure)
            try:
                reply = {"ok": True, **(await getattr(self, "_" + method.replace(".", "_"))(arguments) or {})}
            except (KeyError, TypeError) as error:
                raise SlackError("invalid_arguments", repr(error)) from error
            if failure == "after" and request.transport:
                request.transport.abort()
        except SlackError as error:
            if error.malformed:
                self.faults.append(f"{method}: {error.code}: {error.malformed}")
            reply = {"ok": False, "error": error.code}
        self.changed()
        return web.json_response(reply, headers={"x-oauth-scopes": ",".join(self.scopes)})

    def _too_many(self, method, wait):
        self.throttled[method] += 1
        return web.json_response(
            {"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": f"{wait:g}"}
        )

    def _throttle(self, method, arguments):
        """How many of Slack's seconds the caller must wait."""
        if not self.limited:
            return 0
        now, recent = time.monotonic() * self.speed, self._recent[method]
        while recent and recent[0] <= now - 60:
            recent.popleft()
        if len(recent) >= METHODS[method][1]:
            return recent[0] + 60 - now
        bucket, burst, per_second = method, BURST_SHARE * METHODS[method][1], max(1, METHODS[method][1] / 50)
        if method in ("chat.postMessage", "files.completeUploadExternal"):  # one a second in each channel
            bucket, burst, per_second = arguments.get("channel") or arguments["channel_id"], POST_BURST, 1
        credit, then = self._credit.get(bucket, (burst, now))
        if (credit := min(burst, credit + (now - then) * per_second)) < 1:
            return (1 - credit) / per_second
        self._credit[bucket] = (credit - 1, now)
        recent.append(now)
        return 0

    def _need(self, scope):
        if scope and scope not in self.scopes:
            raise SlackError("missing_scope")

    def _channel(self, channel):
        if channel not in self.channels:
            raise SlackError("channel_not_found")
        if channel in self.outside:
            raise SlackError("not_in_channel" if self.kind_of(channel) == "public_channel" else "channel_not_found")
        return channel

    def _open_channel(self, channel, code="is_archived"):
        if channel in self.archived:
            raise SlackError(code)
        return self._channel(channel)

    def _message(self, channel, ts, own=False):
        stored = self.messages.get(f"{self._channel(channel)}:{ts}")
        if stored is None or stored.private:
            raise SlackError("message_not_found")
        require(stored.seen.from_bot or not own, "someone else's message", "cant_update_message")
        return stored

    def _display(self, stored, shown, unfurls):
        seen = stored.seen
        stored.buttons = stored.buttons | shown.buttons  # a client that is behind can press one that is gone
        seen.text, seen.buttons = "\n".join(shown.lines), list(shown.buttons)
        seen.pings = list(dict.fromkeys(seen.pings + shown.pings))
        seen.previews |= shown.links and unfurls

    def _page(self, name, items, arguments):
        start, limit = int(arguments.get("cursor", 0)), int(arguments.get("limit", 100))
        require(limit < 1000, "limit too high", "invalid_limit")
        end = start + min(limit, self.page_size)
        page = items[start:end]
        if name == "messages" and not is_on(arguments.get("include_all_metadata")):
            page = [{key: value for key, value in item.items() if key != "metadata"} for item in page]
        return {name: page, "response_metadata": {"next_cursor": str(end) if end < len(items) else ""}}

    async def _auth_test(self, _):
        return {"user_id": BOT_USER, "bot_id": BOT_ID, "team_id": TEAM, "user": "steerbot", "team": "Loopback"}

    async def _apps_connections_open(self, _):
        return {"url": self.url.replace("http", "ws") + "/socket"}

    async def _chat_postMessage(self, arguments):
        channel, shown = self._open_channel(arguments["channel"]), show(arguments, self.names, 40_000)
        if any(block["type"] in self.refuses_blocks for block in arguments.get("blocks", ())):
            raise SlackError("invalid_blocks")
        require("." not in arguments.get("metadata", {}).get("event_type", ""), "dot in event_type", "invalid_metadata")
        content = {name: arguments[name] for name in ("text", "blocks", "metadata") if name in arguments}
        stored = self.add(channel, arguments.get("thread_ts"), {"user": BOT_USER, "bot_id": BOT_ID, **content}, "")
        self._display(stored, shown, any(is_on(arguments.get(name, True)) for name in ("unfurl_links", "unfurl_media")))
        await self.event({**stored.raw, "channel": channel}, wait=False)  # Slack echoes a bot's own posts
        return {"channel": channel, "ts": stored.raw["ts"]}

    async def _chat_update(self, arguments):
        stored = self._message(self._open_channel(arguments["channel"], "is_inactive"), arguments["ts"], own=True)
        self._display(stored, show(arguments, self.names, 4_000), unfurls=True)
        before = dict(stored.raw)
        stored.raw.update(text=arguments.get("text", ""), blocks=arguments.get("blocks", []))
        changed = {"type": "message", "subtype": "message_changed", "channel": stored.channel, "ts": self.ts()}
        await self.event(changed | {"message": stored.raw, "previous_message": before}, wait=False)

    async def _chat_delete(self, arguments):
        self.remove(self._message(arguments["channel"], arguments["ts"], own=True))

    async def _chat_postEphemeral(self, arguments):
        channel, root = self._channel(arguments["channel"]), arguments.get("thread_ts")
        require(not root or self.replies[channel, root], "a private reply in an empty thread is never shown")
        self.add_private(channel, root, arguments["user"], arguments)

    async def _agents_sessions_setStatus(self, arguments):
        require(arguments["status"] in ("processing", "active", "suspended", "closed"), "status", "invalid_arguments")
        require(len(arguments.get("title", "")) <= 200, "title", "invalid_arguments")
        session = f"{self._channel(arguments['channel_id'])}:{arguments['thread_ts']}"
        self.sessions.setdefault(session, arguments)  # the title counts only at first
        self.statuses[session] = arguments["status"]

    async def _reactions_add(self, arguments):
        stored, name = self._message(arguments["channel"], arguments["timestamp"]), arguments["name"]
        require(name in EMOJI, f"no emoji named {name}", "invalid_name")
        if EMOJI[name] in stored.seen.reactions:
            raise SlackError("already_reacted")
        stored.seen.reactions.append(EMOJI[name])
        await self.add_reaction(stored, name, BOT_USER, wait=False)

    async def add_reaction(self, stored, name, user, wait=True):
        reactions = stored.raw.setdefault("reactions", [])
        if not (entry := next((each for each in reactions if each["name"] == name), None)):
            reactions.append(entry := {"name": name, "users": []})
        entry["users"] = list(dict.fromkeys([*entry["users"], user]))
        entry["count"] = len(entry["users"])
        item = {"type": "message", "channel": stored.channel, "ts": stored.raw["ts"]}
        event = {"type": "reaction_added", "user": user, "reaction": name, "item": item}
        await self.event(event | {"item_user": stored.raw.get("user", "")}, wait)

    async def _reactions_get(self, arguments):
        return {"message": self._message(arguments["channel"], arguments["timestamp"]).raw}

    async def _conversations_history(self, arguments):
        channel = self._channel(arguments["channel"])
        self._need(HISTORY[self.kind_of(channel)])
        return self._page("messages", list(reversed(self.channels[channel].values())), arguments)

    async def _conversations_replies(self, arguments):
        channel, root, oldest = self._channel(arguments["channel"]), arguments["ts"], float(arguments.get("oldest", 0))
        self._need(HISTORY[self.kind_of(channel)])
        if root not in self.channels[channel] and not self.replies[channel, root]:
            raise SlackError("thread_not_found")
        edge = is_on(arguments.get("inclusive"))
        latest = float(arguments.get("latest", "inf"))
        replies = [(ts, reply) for ts, reply in self.replies[channel, root].items() if float(ts) <= latest]
        page = self._page(
            "messages", [r for ts, r in replies if float(ts) > oldest or (edge and float(ts) == oldest)], arguments
        )
        page["messages"][:0] = [self.channels[channel][root]] if root in self.channels[channel] else []
        return page

    async def _users_conversations(self, arguments):
        kinds = arguments["types"].split(",") if arguments["types"] else ["public_channel"]
        for kind in kinds:
            self._need(LISTING[kind])
        listed = [each for each in self.channels if each not in self.outside and self.kind_of(each) in kinds]
        return self._page("channels", [{"id": channel} for channel in listed], arguments)

    def _described(self, channel):
        """Anyone in the workspace may ask about a public channel."""
        if channel not in self.channels or self.kind_of(channel) != "public_channel":
            self._channel(channel)
        self._need(LISTING[self.kind_of(channel)])
        return channel

    async def _conversations_info(self, arguments):
        kind = self.kind_of(self._described(arguments["channel"]))
        return {"channel": {"is_private": kind != "public_channel", "is_mpim": kind == "mpim", "context_team_id": TEAM}}

    async def _conversations_members(self, arguments):
        return self._page("members", sorted(self.members[self._described(arguments["channel"])]), arguments)

    async def _users_list(self, arguments):
        return self._page("members", [user for user in self.users.values() if user["team_id"] == TEAM], arguments)

    async def _files_info(self, arguments):
        if arguments["file"] not in self.file_info:
            raise SlackError("file_not_found")
        return {"file": self.file_info[arguments["file"]]}

    async def _users_info(self, arguments):
        if arguments["user"] not in self.users:
            raise SlackError("user_not_found")
        return {"user": self.users[arguments["user"]]}

    async def _usergroups_list(self, arguments):
        listed = is_on(arguments.get("include_users"))
        return {
            "usergroups": [{"id": key, **({"users": users} if listed else {})} for key, users in self.groups.items()]
        }

    async def _files_getUploadURLExternal(self, arguments):
        require(int(arguments["length"]) > 0, "empty file", "missing_argument")
        file = self.add_file(arguments["filename"], b"")["id"]
        return {"file_id": file, "upload_url": f"{self.url}/upload/{file}"}

    async def _files_completeUploadExternal(self, arguments):
        files, channel = arguments["files"], self._open_channel(arguments["channel_id"])
        files = json.loads(files) if isinstance(files, str) else files
        require(len(files) <= 10, "over ten files", "invalid_arguments")
        require(all(self.files[file["id"]] for file in files), "nothing was uploaded", "file_not_found")
        raw = {"user": BOT_USER, "text": "", "files": files}
        stored = self.add(channel, arguments.get("thread_ts"), raw, "", seen_id=f"{channel}:{files[0]['id']}")
        stored.seen.files.update({file["title"]: self.files[file["id"]] for file in files})
        return {"files": files}

    async def _respond(self, request):
        body = await request.json()
        if body.get("response_type") != "ephemeral":
            self.faults.append("a reply to a shortcut was not private")
        self.add_private(request.match_info["channel"], None, request.match_info["user"], body)
        self.changed()
        return web.Response(text="ok")

    async def _receive_file(self, request):
        self.files[request.match_info["id"]] = await request.read()
        return web.Response(text="OK")

    async def _serve_file(self, request):
        self.calls["download"] += 1
        if self.file_origin and str(request.url.origin()) != self.file_origin:
            raise web.HTTPFound(f"{self.file_origin}{request.path}")
        if request.headers.get("Authorization") != f"Bearer {self.bot_token}" or "files:read" not in self.scopes:
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        content = self.files.get(request.match_info["id"])
        return web.Response(status=404) if content is None else await stream(request, content)
