"""One model call. A stop, a steer or a shutdown drops it at once, and only its cost is kept."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import partial

from bot.core import briefing
from bot.core.events import Compacted, ModelReplied, Spent, Told, ToolsOffered, Trimmed
from bot.core.rules import calls
from bot.core.state import MAIN
from bot.core.transaction import Transaction
from bot.models import compaction
from bot.models.base import ModelFailed, Reply, Request, Usage, tools_text
from bot.run import replies
from bot.run.context import RunContext
from bot.run.drafting import Drafting
from bot.run.toolbox import offered_tools
from bot.store.thread import Interrupted


async def call_model(context: RunContext, name: str, *, is_steered: bool) -> None:
    """Adds the model's reply to the history `name`, or else makes room for it. Raises `Interrupted` if it was cut."""
    await _ModelCall(context, name, is_steered).make()


class _ModelCall:
    def __init__(self, context: RunContext, name: str, is_steered: bool) -> None:
        self._context = context
        self._is_steered = is_steered
        self._name = name
        self._model = context.profile.model
        self._drafting = Drafting(context.profile.masker, context.thread.show)
        self._extra_usage: list[Usage] = []
        self._seconds = 0.0

    async def make(self) -> None:
        async with self._until_outdated():
            window = await self._model.window()
            if self._is_steered:
                self._context.lulls.steer_is_leaving(self._context.run.id)
            else:
                await self._context.lulls.wait()
        now = self._context.state.contexts[self._name]
        size = compaction.size_of(now.history, now.counted, now.tokens)
        if now.just_compacted or not compaction.is_due(now.history, size, window):
            await self._get_reply()
        elif compaction.is_clearing_enough(now.history, size, window):
            await self._context.record(Trimmed(self._name, "old outputs"))
        else:
            await self._compact(window)

    async def _get_reply(self) -> None:
        request = self._request()
        async with self._asking("thinking"):
            messages = await self._context.thread.images.put_into(request.messages)
            reply = await self._model.reply(replace(request, messages=messages))
        self._drafting.finish()
        tools = [tool["function"]["name"] for tool in request.tools]
        correction = replies.correction_for(reply, tools)
        record = partial(self._record, reply=reply, correction=correction, schemas=tools_text(request.tools))
        if failure := await self._context.commit(record):
            raise ModelFailed(f"The model {self._model.name} {failure}")

    async def _compact(self, window: int) -> None:
        async with self._asking("compacting"):
            opening = await compaction.summarise(self._request(), window, self._model.reply)
        await self._context.record(*self._extra_spending(), Compacted(self._name, opening))

    def _request(self) -> Request:
        context = self._context
        now = context.state.contexts[self._name]
        request = Request(
            system=context.state.system.text,
            messages=now.history,
            tools=offered_tools(context, self._name),
            conversation=f"{context.state.ref.key} {self._name}",
            counted_tokens=now.tokens,
            pinned=lambda: briefing.pinned(context.state, self._name),
            requester=context.run.requester.id,
            is_steered=self._is_steered,
            on_wait=lambda reason: context.chat.show_activity(reason or "thinking"),
            on_retry=self._retrying,
            on_extra_usage=self._extra_usage.append,
        )
        is_watched = self._name == MAIN  # workers write side by side, and their words are for the agent that leads them
        return replace(request, on_delta=self._drafting.hear) if is_watched else request

    def _retrying(self, reason: str) -> None:
        self._drafting.begin_again()
        self._context.chat.show_activity(reason)

    def _until_outdated(self) -> AbstractAsyncContextManager[None]:
        context = self._context
        return context.stoppable(lambda: calls.steer_holds(context.state, self._name) or context.is_shutting_down)

    @asynccontextmanager
    async def _asking(self, activity: str) -> AsyncIterator[None]:
        """Books what was used, if the body is cut or fails."""
        now = asyncio.get_running_loop().time
        began = now()
        try:
            try:
                async with self._until_outdated():
                    with self._context.doing(activity if self._name == MAIN else ""):
                        yield
            finally:
                self._seconds = now() - began
        except (Interrupted, ModelFailed):
            self._context.make_way_if_steered(self._name)
            await self._context.commit(self._record_loss)
            raise

    def _record_loss(self, tx: Transaction) -> None:
        for spent in self._extra_spending():
            tx.emit(spent)
        is_steered = calls.steer_holds(tx.thread, self._name) and not tx.run.stop
        if is_steered and (seen := self._drafting.what_was_seen()):
            tx.emit(Told(self._name, seen))

    def _record(self, tx: Transaction, reply: Reply, correction: str, schemas: str) -> str:
        """Returns why the run cannot go on, if it cannot."""
        name = self._name
        tools_key = hashlib.sha256(schemas.encode()).hexdigest()[:16]
        if tools_key != tx.thread.contexts[name].tools_key:
            tx.emit(ToolsOffered(name, tools_key, schemas))
        if reply.repair:
            replies.keep_repair(tx, name, reply.repair)
        for usage in self._extra_usage:
            tx.emit(self._spent(usage))
        spent = replace(self._spent(reply.usage), seconds=self._seconds, model=reply.message.get("model", ""))
        if correction and not tx.thread.contexts[name].corrections:
            tx.emit(spent)
            replies.correct(tx, name, reply, correction)
            return ""
        if correction and (failure := replies.failure_after(correction, has_worked=bool(tx.run.calls))):
            tx.emit(spent)
            return failure
        tx.emit(ModelReplied(name, reply.message, reply.cut_off))
        tx.emit(replace(spent, aside=reply.is_oversized))  # what was dropped must not count towards the window
        replies.plan_calls(tx, self._context, name, reply)
        return ""

    def _extra_spending(self) -> list[Spent]:
        """For a call that gave no reply, so the first of them carries its time."""
        spending = list(map(self._spent, self._extra_usage))
        return [replace(first, seconds=self._seconds) for first in spending[:1]] + spending[1:]

    def _spent(self, usage: Usage) -> Spent:
        return Spent(
            self._name,
            usage.input_tokens,
            usage.output_tokens,
            usage.cost,
            seconds=0,
            cached_tokens=usage.cached_tokens,
            aside=True,
            estimated=usage.estimated,
        )
