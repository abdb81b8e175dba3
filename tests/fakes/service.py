"""An HTTP API and a git host on loopback, with a certificate from an authority of its own."""

import asyncio
import base64
import os
import ssl
import subprocess
from contextlib import closing, suppress
from dataclasses import dataclass

from aiohttp import web

from tests.fakes.stages.base import Watched

TOKEN = "svc-4f9a/61b2+77c0e3d8"
_NAMES = ("localhost", "github.com", "api.github.com", "gitlab.com", "logs.example.com")


@dataclass
class Received:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def is_signed_in(self):
        basic = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        return self.headers.get("authorization") in (f"Bearer {TOKEN}", f"Basic {basic}")


class FakeService(Watched):
    """`routes` maps "METHOD /path" to a handler. Repositories under `folder` are served by git itself."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.ca_file = folder / "certificate.pem"
        self.received = []
        self.routes = {}
        self.tunnels = []
        self._proxy = None

    @property
    def writes(self):
        return [each for each in self.received if each.method != "GET" and "upload-pack" not in each.target]

    async def start(self, tls=True):
        self.folder.mkdir(exist_ok=True)
        self._runner = web.ServerRunner(web.Server(self._handle, auto_decompress=False), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._context() if tls else None).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if tls else 'http'}://localhost:{self.port}"
        return self

    async def start_proxy(self):
        """A company's proxy, which leads every name here. Returns its URL."""

        async def pump(reader, writer):
            with closing(writer), suppress(OSError):
                while chunk := await reader.read(2**16):
                    writer.write(chunk)

        async def tunnel(reader, writer):
            self.tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

        self._proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
        return f"http://127.0.0.1:{self._proxy.sockets[0].getsockname()[1]}"

    async def close(self):
        if self._proxy:
            self._proxy.close()
        await self._runner.cleanup()

    def _context(self):
        key = self.folder / "key.pem"
        options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -days 2"
        names = ",".join(f"DNS:{name}" for name in _NAMES)
        files = ["-keyout", key, "-out", self.ca_file, "-addext", f"subjectAltName={names}"]
        subprocess.run(["openssl", "req", *options.split(), *files], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.ca_file, key)
        return context

    async def _handle(self, http):
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = Received(http.method, http.raw_path, headers, await http.content.read())
        self.received.append(request)
        self.changed()
        if handler := self.routes.get(f"{http.method} {http.rel_url.raw_path}"):
            return await handler(http, request)
        if not request.is_signed_in:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="service"'})
        if ".git/" in http.path:
            return await self._git(http, request)
        return web.json_response({"did": f"{http.method} {http.raw_path}"})

    async def _git(self, http, request):
        env = {"GIT_PROJECT_ROOT": self.folder, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "bot", "PATH": os.defpath}
        env |= {"PATH_INFO": http.path, "QUERY_STRING": http.query_string, "REQUEST_METHOD": http.method}
        env |= {"CONTENT_TYPE": http.content_type, "HTTP_GIT_PROTOCOL": request.headers.get("git-protocol", "")}
        env["HTTP_CONTENT_ENCODING"] = request.headers.get("content-encoding", "")
        pipe = asyncio.subprocess.PIPE
        backend = await asyncio.create_subprocess_exec("git", "http-backend", env=env, stdin=pipe, stdout=pipe)
        head, _, body = (await backend.communicate(request.body))[0].partition(b"\r\n\r\n")
        headers = dict(line.split(": ") for line in head.decode().splitlines())
        return web.Response(status=int(headers.pop("Status", "200")[:3]), body=body, headers=headers)
