"""Puts a run's questions and approvals to the caller's callbacks."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from bot.agent.outcomes import Approval, OnApproval, OnQuestion, Question
from bot.core.inputs import Person
from bot.core.state import Prompt
from bot.engine.handle import ThreadHandle
from bot.store.thread import Interrupted
from bot.tools.caller import Caller

USER = Person("python", "User")


@dataclass(slots=True)
class Responder:
    caller: Caller
    on_question: OnQuestion | None
    on_approval: OnApproval | None
    error: Exception | None = None  # that a callback raised, and that failed the run

    async def respond(self, thread: ThreadHandle, deliver_steers: Callable[[], Awaitable[None]]) -> None:
        """Until cancelled."""
        while True:
            prompt = await thread.next_prompt()
            with suppress(Interrupted):  # a steer, a stop or the clock closed it
                async with thread.cancel_when(partial(_is_closed, thread, prompt)):
                    reply = await self._ask(thread, prompt)
                await deliver_steers()  # one that was sent meanwhile comes first
                if not _is_closed(thread, prompt):
                    await self._pass_on(thread, prompt, reply)

    async def _ask(self, thread: ThreadHandle, prompt: Prompt) -> object:
        """What the callback returned or raised, or None if there is none."""
        callback: Callable[[], object]
        if prompt.opened.kind == "question" and self.on_question:
            callback = partial(self.on_question, Question(prompt.opened.text, prompt.opened.options))
        elif prompt.opened.kind == "approval" and self.on_approval:
            call = thread.state.live_run.calls[prompt.opened.owner]
            held = [thread.state.live_run.calls[id].arguments for id in (call.plan.id, *prompt.opened.others)]
            arguments = {"requests": held} if call.write else call.arguments
            callback = partial(self.on_approval, Approval(call.plan.tool, arguments, prompt.post.text))
        else:
            return None
        try:
            return await self.caller.call(callback)
        except Exception as error:
            return error

    async def _pass_on(self, thread: ThreadHandle, prompt: Prompt, reply: object) -> None:
        if isinstance(reply, Exception):
            self.error = reply
            await thread.fail(f"on_{prompt.opened.kind} raised {reply!r}.")
        elif prompt.opened.kind == "approval":
            is_approved = reply is True and await thread.decide(prompt.id, approved=True, by=USER)  # "no" is truthy
            if not is_approved:
                await thread.decide(prompt.id, approved=False, by=USER)
        elif reply is not None:
            await thread.answer(prompt.id, str(reply), by=USER)
        else:
            await thread.fail(f"no on_question callback answered “{prompt.opened.text}”. Answer with the next start().")


def _is_closed(thread: ThreadHandle, prompt: Prompt) -> bool:
    open_prompt = thread.state.answerable_prompt
    return open_prompt is None or open_prompt.id != prompt.id
