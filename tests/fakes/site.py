"""A web site and a SearXNG search provider on loopback."""

from aiohttp import web

from tests.fakes.stages.base import Watched


class FakeSite(Watched):
    """`env` turns search on. To fetch pages, put `host` in STEERBOT_ALLOWED_HOSTS, since it is a private address."""

    def __init__(self):
        super().__init__()
        self.routes = {"/search": self._search}  # path: async handler
        self.hits = []  # what every search finds
        self.visits = []  # paths with their queries
        self.queries = []

    async def start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.host = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"http://{self.host}"
        self.env = {"STEERBOT_SEARCH_PROVIDER": "searxng", "STEERBOT_SEARCH_API_BASE": self.url}

    async def close(self):
        await self._runner.cleanup()

    def serve(self, path, **response):
        """Takes the keywords of `web.Response`, and returns the URL."""

        async def handle(request):
            return web.Response(**response)

        self.routes[path] = handle
        return self.url + path

    def page(self, path, title, text):
        """An article amid clutter, which searches find."""
        html = f"""<html><head><title>{title}</title><script>track()</script></head><body>
            <nav><a href="/">Site menu</a></nav><article><h1>{title}</h1><p>{text}</p></article></body></html>"""
        self.hits.append({"title": title, "url": self.url + path, "content": text[:40]})
        return self.serve(path, text=html, content_type="text/html")

    def redirect(self, path, target):
        return self.serve(path, status=302, headers={"Location": target})

    async def _search(self, request):
        if request.query.get("format") != "json":
            return web.Response(status=403)
        self.queries.append(request.query["q"])
        return web.json_response({"results": self.hits})

    async def _handle(self, request):
        self.visits.append(request.path_qs)
        self.changed()
        return await self.routes[request.path](request) if request.path in self.routes else web.Response(status=404)
