"""One model at one provider: retries what may pass, and repairs what may be mended, all within bounds."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from bot.models.attempt import attempt
from bot.models.base import Reply, Request, RequestRefused
from bot.models.failures import AttemptFailed
from bot.models.litellm_loader import load_litellm
from bot.models.repairs import repairs
from bot.models.route import Route
from bot.models.throttle import LONGEST_BACKOFF, Throttle

log = logging.getLogger(__name__)
_MOST_TURNED_AWAY = 20  # times for one call, while the provider answers others
_ASK_AGAIN_AFTER = 10  # seconds after which a server that was down is asked about its model again
_PLAIN_FOR = 3_600  # seconds; the refusal may have had another cause, and going without the cache is dear


class Endpoint:
    def __init__(self, name: str, find_route: Callable[[], Awaitable[Route]], backoff: float) -> None:
        """`backoff` is the first wait between attempts, in seconds; it doubles each time."""
        self.name = name
        self._find_route = find_route
        self._backoff = backoff
        self._throttle = Throttle(backoff)
        self._route: Route | None = None
        self._found_at = 0.0
        self._finding = asyncio.Lock()
        self._takes_niceties = False  # it has accepted a request that had them
        self._plain_until = 0.0
        self._caches = False

    @property
    def is_plain(self) -> bool:
        return time.monotonic() < self._plain_until

    async def route(self) -> Route:
        async with self._finding:
            route = self._route
            if route is None or (route.is_provisional and time.monotonic() > self._found_at + _ASK_AGAIN_AFTER):
                route = self._route = await self._find_route()
                self._found_at = time.monotonic()
        return route

    async def reply(self, request: Request) -> Reply:
        """Raises `AttemptFailed`, with the provider's objection to the request as it was given."""
        try:
            return await self.ask(request)
        except AttemptFailed as failure:
            if failure.may_be_the_history and (reply := await self._repair(request, failure)):
                return reply
            raise

    async def ask(self, request: Request, *, may_retry: bool = True) -> Reply:
        if not may_retry:  # nor wait, since another model may answer meanwhile
            return await self._ask_once(request)
        throttle = self._throttle
        number = 1
        is_retry = False
        excuses = _MOST_TURNED_AWAY
        answers = throttle.answers
        while True:
            try:
                async with throttle.turn(request, is_retry=is_retry):
                    return await self._ask_once(request)
            except AttemptFailed as failure:
                if failure.is_overload and excuses and throttle.answers > answers:  # it is busy, and not down
                    answers = throttle.answers
                    excuses -= 1
                    number = 1
                if number >= failure.max_attempts or failure.retry_after > LONGEST_BACKOFF:
                    if failure.is_overload:
                        throttle.lift()  # or those who wait would each find that out in turn
                    raise
                wait = max(failure.retry_after, self._backoff * 2 ** (number - 1) * random.uniform(1, 1.25))
                number += 1
                request.on_retry(f"Attempt {number} of {failure.max_attempts} in {wait:.0f} s: it {failure.reason}.")
                is_retry = True
                await asyncio.sleep(wait)

    async def _repair(self, request: Request, failure: AttemptFailed) -> Reply | None:
        may_retry = failure.kind != "outage"  # that one has had its retries
        window = (await self.route()).window
        ask = partial(self._ask_unless_refused, may_retry=may_retry)
        async with aclosing(repairs(request, window, is_too_long=failure.kind == "too long", ask=ask)) as candidates:
            async for repair, repaired in candidates:
                try:
                    return replace(await ask(repaired), repair=repair)
                except RequestRefused:
                    continue
        return None

    async def _ask_unless_refused(self, request: Request, *, may_retry: bool) -> Reply:
        try:
            return await self.ask(request, may_retry=may_retry)
        except AttemptFailed as failure:
            if failure.may_be_the_history:
                raise RequestRefused from None
            raise

    async def _ask_once(self, request: Request) -> Reply:
        route = await self.route()
        plain = replace(route, dialect=route.dialect.plain)
        if self.is_plain:
            return await self._attempt(plain, request)
        try:
            reply = await self._attempt(route, request)
        except AttemptFailed as failure:
            if failure.kind != "rejected" or self._takes_niceties or plain == route:
                raise
            reply = await self._attempt(plain, request)
            self._plain_until = time.monotonic() + _PLAIN_FOR
            log.warning("The model %s %s. It is asked without caching or summaries now.", self.name, failure.reason)
        else:
            self._takes_niceties = True
        return reply

    async def _attempt(self, route: Route, request: Request) -> Reply:
        reply = await attempt(await load_litellm(), route, request, caches=self._caches)
        self._caches |= reply.usage.cached_tokens > 0
        return reply
