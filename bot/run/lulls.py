"""Keeps the event loop's queue short, so that a steer or a stop never waits behind hundreds of other runs' steps."""

import asyncio
from collections import deque

_QUIET_SECONDS = 0.0005  # a round of the loop that is this short had nothing to do
_LONGEST_STEER_SECONDS = 0.05  # one that takes longer is waiting for something else, such as a download
_SENDING_SECONDS = 0.008  # for LiteLLM to send a request, of which it gives no sign
_LONGEST_GAP_SECONDS = 0.1  # a loop that is never quiet still makes steps
_LOOK_SECONDS = 0.002


class Lulls:
    """Routine work begins one piece at a time, whenever the loop has nothing else to do."""

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._last_at = 0.0
        self._steers: dict[object, float] = {}  # until when each is under way

    async def wait(self) -> None:
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        if not self._waiting:
            self._last_at = loop.time()
            loop.call_soon(self._look, loop.time())
        self._waiting.append(turn)
        await turn

    def make_way(self, run: object) -> None:
        """For its steer. The loop is quiet while that is written to disk, and must still be so afterwards."""
        self._hold(run, _LONGEST_STEER_SECONDS)

    def steer_is_leaving(self, run: object) -> None:
        self._hold(run, _SENDING_SECONDS)

    def _hold(self, run: object, seconds: float) -> None:
        self._steers[run] = asyncio.get_running_loop().time() + seconds

    def _look(self, asked_at: float) -> None:
        loop = asyncio.get_running_loop()
        now = loop.time()
        self._steers = {run: until for run, until in self._steers.items() if until > now}
        is_quiet = not self._steers and now - asked_at < _QUIET_SECONDS
        if is_quiet or now >= self._last_at + _LONGEST_GAP_SECONDS:
            self._let_one_go(now)
        if self._waiting and self._steers:
            loop.call_later(_LOOK_SECONDS, self._look, now)
        elif self._waiting:
            loop.call_soon(self._look, now)

    def _let_one_go(self, now: float) -> None:
        self._last_at = now
        while self._waiting:
            turn = self._waiting.popleft()
            if not turn.cancelled():
                turn.set_result(None)
                return
