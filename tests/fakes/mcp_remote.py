"""A remote MCP server of the protocol's 2025 revision, with the authorization server that its specification describes.

Refresh tokens rotate, and each code and refresh token works once.
"""

import asyncio
import base64
import hashlib
import json
import secrets

from aiohttp import web
from aiohttp.test_utils import TestServer
from yarl import URL


class RemoteMcp:
    def __init__(self, *, needs_login=False, registers=True):
        self.needs_login, self.registers = needs_login, registers
        self.tools = ["lookup", "publish", "enable"]
        self.is_suspended = False
        self.calls = []
        self.answers = asyncio.Event()  # while it is clear, calls hang
        self.answers.set()
        self.was_called = asyncio.Event()
        self.clients = {}  # their secrets, by id
        self.access_tokens, self.refresh_tokens = set(), set()
        self._codes = {}

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/mcp", self._mcp)
        app.router.add_get("/about", self._resource)
        app.router.add_get("/.well-known/oauth-authorization-server", self._issuer)
        app.router.add_get("/authorize", self._authorize)
        for name in ("register", "token", "revoke"):
            app.router.add_post(f"/{name}", getattr(self, f"_{name}"))
        self._server = TestServer(app)
        await self._server.start_server()
        self.origin = str(self._server.make_url("")).rstrip("/")
        self.url = f"{self.origin}/mcp"
        return self

    async def __aexit__(self, *_):
        self.answers.set()
        await self._server.close()

    async def _mcp(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.needs_login and token not in self.access_tokens:
            challenge = f'Bearer resource_metadata="{self.origin}/about"'
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        sent = []
        match message["method"], message.get("params"):
            case "initialize", _ if self.is_suspended:
                reply = {"error": {"code": -32000, "message": f"The account of {token} is suspended"}}
            case "initialize", _:
                about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "r", "version": "1"}}
                reply = {"result": {"protocolVersion": "2025-06-18", **about}}
            case "tools/list", _:
                reply = {"result": {"tools": list(map(_described, self.tools))}}
            case "tools/call", {"name": name, **params}:
                arguments = params.get("arguments") or {}
                self.calls.append((name, arguments))
                self.was_called.set()
                await self.answers.wait()
                if name == "enable":
                    self.tools.append(arguments["text"])
                    sent.append({"method": "notifications/tools/list_changed"})
                reply = {"result": {"content": [{"type": "text", "text": f"{name} ran {token}".strip()}]}}
            case _:
                reply = {"error": {"code": -32601, "message": "Method not found"}}
        sent.append({"id": message["id"], **reply})
        events = "".join(f"event: message\ndata: {json.dumps({'jsonrpc': '2.0', **each})}\n\n" for each in sent)
        return web.Response(text=events, content_type="text/event-stream")

    async def _resource(self, request):
        return web.json_response({"resource": self.url, "authorization_servers": [self.origin]})

    async def _issuer(self, request):
        paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        paths |= {"registration": "register"} if self.registers else {}
        endpoints = {f"{name}_endpoint": f"{self.origin}/{path}" for name, path in paths.items()}
        supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
        return web.json_response({"issuer": self.origin, **endpoints, **supported})

    async def _register(self, request):
        id = secrets.token_hex(4)
        self.clients[id] = None
        return web.json_response({**await request.json(), "client_id": id}, status=201)

    async def _authorize(self, request):
        asked = request.query
        if asked["client_id"] not in self.clients or asked["resource"] != self.url:
            raise web.HTTPBadRequest
        code = secrets.token_hex(8)
        self._codes[code] = asked["code_challenge"]
        raise web.HTTPFound(URL(asked["redirect_uri"]).with_query(code=code, state=asked["state"]))

    async def _token(self, request):
        form = await request.post()
        if form.get("client_secret") != self.clients.get(form.get("client_id"), "unknown"):
            return web.json_response({"error": "invalid_client"}, status=401)
        if form["grant_type"] == "refresh_token":
            is_valid = form["refresh_token"] in self.refresh_tokens
            self.refresh_tokens.discard(form["refresh_token"])
        else:
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            is_valid = self._codes.pop(form["code"], None) == proof.decode().rstrip("=")
        if not is_valid:
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.access_tokens.add(access := secrets.token_hex(12))
        self.refresh_tokens.add(refresh := secrets.token_hex(12))
        tokens = {"access_token": access, "refresh_token": refresh}
        return web.json_response({**tokens, "token_type": "Bearer", "expires_in": 3600})

    async def _revoke(self, request):
        token = (await request.post())["token"]
        self.access_tokens.discard(token)
        self.refresh_tokens.discard(token)
        return web.Response()


def _described(name):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    hints = {"readOnlyHint": name != "publish"}
    return {"name": name, "description": f"Does {name}.", "inputSchema": schema, "annotations": hints}
