"""Serves the probes and `/metrics`. They hold counts and times, and never a name, a message or a secret."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Protocol

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from yarl import URL

from bot.chat.serving import serving
from bot.config.settings import Settings
from bot.core import events
from bot.core.state import Thread
from bot.engine.engine import Engine

log = logging.getLogger(__name__)
_JOURNAL_SECONDS = 2
_STEER_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="steerbot", registry=self.registry)
        gauge = partial(Gauge, namespace="steerbot", registry=self.registry)
        self._steer_latency = Histogram(
            "steerbot_steer_latency_seconds",
            "From sending a steer, by the platform's clock, until it is read for a model request",
            buckets=_STEER_BUCKETS,
            registry=self.registry,
        )
        self._messages = counter("messages", "Messages stored, by their first fate", ["fate"])
        self._ended = counter("runs_ended", "Runs that ended", ["outcome"])
        self._approvals = counter("approvals", "Verdicts on approvals", ["verdict"])
        self._dollars = counter("spend_dollars", "What model calls cost, where the price is known")
        self._tokens = counter("tokens", "Tokens of finished model calls", ["direction"])
        self.up = gauge("platform_up", "Whether the platform is connected", ["platform"])
        self.leader = gauge("leader", "Whether this process runs the platform, or else stands by", ["platform"])
        self.journal_up = gauge("journal_up", "Whether the journal can be written")
        gauge("tasks", "Tasks on the event loop").set_function(lambda: len(asyncio.all_tasks()))
        runs = gauge("runs", "Live runs: active (working, or waiting for a slot) or waiting for a person", ["state"])
        queues = gauge("queue_depth", "Unread steers, waiting follow-ups and unsent posts", ["queue"])
        self._levels = [runs.labels(state) for state in ("active", "question", "approval", "paused")]
        self._levels += [queues.labels(queue) for queue in ("steers", "followups", "posts")]
        self._shares: dict[str, tuple[int, ...]] = {}  # of the levels, for each thread that has any

    def hear(self, thread: Thread, records: Sequence[events.Record]) -> None:
        for record in records:
            match record.event:
                case events.MessageReceived(fate=fate):
                    self._messages.labels(fate).inc()
                case events.Told(ids=ids):
                    for entry in filter(None, map(thread.inbox.get, ids)):
                        if entry.fate == "steer" and len(entry.read_by) == 1:
                            self._steer_latency.observe(max(0, record.at - max(entry.at, entry.edited_at)))
                case events.RunEnded(outcome=outcome):
                    self._ended.labels(outcome).inc()
                case events.PromptClosed(id=id, verdict=verdict) if self._is_approval(thread, id):
                    self._approvals.labels(verdict).inc()
                case events.Spent(cost=cost, input_tokens=given, output_tokens=written):
                    self._dollars.inc(max(0, cost or 0))
                    self._tokens.labels("input").inc(max(0, given))
                    self._tokens.labels("output").inc(max(0, written))
        self._level(thread.ref.key, self._share_of(thread))

    def forget(self, platform: str) -> None:
        """Its threads are another process's to count now."""
        for key in [key for key in self._shares if key.startswith(f"{platform}:")]:
            self._level(key, (0,) * len(self._levels))

    @staticmethod
    def _share_of(thread: Thread) -> tuple[int, ...]:
        """In the order of `_levels`."""
        asks_for = thread.open_prompt.opened.kind if thread.open_prompt else None
        waits_for = "resuming" if thread.run and thread.run.pause else asks_for
        return (
            thread.run is not None and waits_for is None,
            waits_for == "question",
            waits_for == "approval",
            waits_for == "resuming",
            sum(entry.fate == "steer" for entry in thread.unread()),
            len(thread.entries("followup")),
            len(thread.outbox),
        )

    @staticmethod
    def _is_approval(thread: Thread, prompt_id: str) -> bool:
        """The transaction that closed the prompt may have ended its run too."""
        prompts = (prompt for run in (thread.run, thread.last_run) if run for prompt in run.prompts)
        return any(prompt.opened.id == prompt_id and prompt.opened.kind == "approval" for prompt in prompts)

    def _level(self, key: str, share: tuple[int, ...]) -> None:
        before = self._shares.pop(key, (0,) * len(share))
        if any(share):
            self._shares[key] = share
        for level, old, new in zip(self._levels, before, share, strict=True):
            if new != old:
                level.inc(new - old)


class Server(Protocol):
    def leading(self) -> Mapping[str, bool]:
        """Which of the configured platforms this process runs."""

    def why_not_ready(self) -> str: ...


@asynccontextmanager
async def monitor(
    engine: Engine, settings: Settings, connected: Callable[[], Mapping[str, bool]], server: Server | None = None
) -> AsyncIterator[None]:
    """`connected` tells which of the configured platforms have a live connection."""
    metrics = Metrics()
    port = settings.health_port

    async def can_store() -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_JOURNAL_SECONDS):
                return await engine.can_store()
        return False

    async def health(_: web.Request) -> web.Response:
        parts = dict(connected())
        if not await can_store():
            parts["journal"] = False
        return web.json_response(parts, status=200 if all(parts.values()) else 503)

    async def live(_: web.Request) -> web.Response:
        return web.Response(text="live\n")

    async def ready(_: web.Request) -> web.Response:
        why_not = server.why_not_ready() if server else ""
        if not await can_store():
            why_not = "the journal does not work"
        return web.Response(status=503 if why_not else 200, text=f"{why_not or 'ready'}\n")

    async def scrape(_: web.Request) -> web.Response:
        for platform, up in connected().items():
            metrics.up.labels(platform.lower()).set(up)
        for platform, leads in server.leading().items() if server else ():
            metrics.leader.labels(platform.lower()).set(leads)
        metrics.journal_up.set(await can_store())
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    def explain(error: Exception) -> str:
        return (
            f"Cannot serve health and metrics on port {port}: {error}. "
            "Set STEERBOT_HEALTH_PORT to a free port, and STEERBOT_HEALTH_HOST to an address of this machine."
        )

    app = web.Application()
    pages = {"/health": health, "/live": live, "/ready": ready, "/metrics": scrape}
    app.add_routes(web.get(path, page) for path, page in pages.items())
    async with serving(app, settings.health_host, port or 0, explain) as (address, given_port):
        url = URL.build(scheme="http", host=address, port=given_port)
        log.info("Serving %s and %s", url / "health", url / "metrics")
        engine.add_listener(metrics.hear)
        engine.on_detached.append(metrics.forget)
        yield
