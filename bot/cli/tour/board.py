"""The tour's own service: a notice board on loopback, which answers only those who bring its token."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

from aiohttp import web

TOKEN_NAME = "BOARD_TOKEN"


@dataclass(frozen=True, slots=True)
class Visit:
    method: str
    path: str
    authorization: str


class Board:
    def __init__(self) -> None:
        self.token = f"made-up-{secrets.token_hex(4)}"
        self.url = ""  # once it is open
        self.visits: list[Visit] = []
        self._notices: list[str] = []

    @classmethod
    @asynccontextmanager
    async def open(cls) -> AsyncIterator[Self]:
        board = cls()
        runner = web.ServerRunner(web.Server(board._answer, access_log=None))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            host, port = runner.addresses[0]
            board.url = f"http://{host}:{port}"
            yield board
        finally:
            await runner.cleanup()

    @property
    def listing(self) -> str:
        """As an operator would write it in `steerbot.toml`."""
        return f"""
            [services.board]
            url = "{self.url}"
            headers = {{ Authorization = "Bearer ${{{TOKEN_NAME}}}" }}

            [defaults]
            services = ["board"]
        """

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        authorization = request.headers.get("Authorization", "")
        if authorization != f"Bearer {self.token}":
            return web.Response(status=HTTPStatus.UNAUTHORIZED, text="The board needs its token.")
        if request.method == "POST":
            self._notices.append(await request.text())
        self.visits.append(Visit(request.method, request.path, authorization))
        return web.Response(text=f"Notices on the board: {len(self._notices)}")
