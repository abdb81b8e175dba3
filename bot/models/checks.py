"""Finds out, before a run does, whether a model can be used."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from bot.core.errors import SetupError
from bot.models.access import RESPONSES
from bot.models.attempt import attempt
from bot.models.base import Json, Reply, Request
from bot.models.client import LiteLLMModel
from bot.models.endpoint import Endpoint
from bot.models.failures import AttemptFailed
from bot.models.litellm_loader import load_litellm
from bot.models.route import Route, in_responses_format

_START_UP_SECONDS = 15
_TASK = "This is a check of your set-up. Call list_files once, with no arguments."
_STEER = "[USER GUIDANCE]: That is enough. Reply with the one word OK."
_CALL = {"id": "check0001", "type": "function", "function": {"name": "list_files", "arguments": json.dumps({})}}


@dataclass(frozen=True, slots=True)
class Rehearsal:
    route: Route
    called_a_tool: bool
    is_priced: bool  # by a list or by the provider's own report
    is_plain: bool  # it refuses cache marks, or to show its reasoning


async def check_names(model: LiteLLMModel) -> None:
    """Raises `SetupError` for a wrong provider, key or name. It generates only when in doubt, and then very little."""
    hello = Request("", [{"role": "user", "content": "Say OK."}])
    for endpoint in model.endpoints:
        route = await endpoint.route()
        if not route.is_in_doubt:
            continue
        try:
            with suppress(TimeoutError):  # nor does any other outage fail it
                async with asyncio.timeout(_START_UP_SECONDS):
                    brief = replace(route, dialect=route.dialect.plain, output_limit=16)
                    await attempt(await load_litellm(), brief, hello, caches=False)
        except AttemptFailed as failure:
            # An objection to the limit on tokens shows that the model exists.
            is_unknown = failure.kind == "rejected" and "model" in failure.reason and "tokens" not in failure.reason
            if failure.kind == "setup" or is_unknown:
                raise SetupError(failure.told_of(endpoint.name)) from None


async def rehearse(endpoint: Endpoint, system: str, tools: Sequence[Json]) -> Rehearsal:
    """Makes a run's kinds of request: a task with tools, then a tool's result and a steer. Raises `SetupError`."""
    request = Request(system, [{"role": "user", "content": _TASK}], tools, conversation="check")
    try:
        first = await endpoint.ask(request, may_retry=False)
        second = await endpoint.ask(replace(request, messages=_steered(request.messages, first)), may_retry=False)
    except AttemptFailed as failure:
        raise SetupError(await _advice(endpoint, request, failure)) from None
    return Rehearsal(
        route=await endpoint.route(),
        called_a_tool="tool_calls" in first.message,
        is_priced=second.usage.cost is not None,
        is_plain=endpoint.is_plain,
    )


def _steered(history: Sequence[Json], reply: Reply) -> list[Json]:
    stand_in: Json = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
    calling = reply.message if "tool_calls" in reply.message else stand_in
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "README.md"} for call in calling["tool_calls"]]
    return [*history, calling, *results, {"role": "user", "content": _STEER}]


async def _advice(endpoint: Endpoint, request: Request, failure: AttemptFailed) -> str:
    said = f"The model {endpoint.name} {failure.reason}."
    if failure.kind == "too long":
        return f"{said} Its window is too small for the instructions and tools alone: give it 16,000 tokens or more."
    if failure.kind != "rejected":
        return failure.told_of(endpoint.name)
    route = await endpoint.route()
    if route.name.startswith(("openai/", "azure/")) and RESPONSES not in route.name:
        # A name that LiteLLM cannot place may hide a model that takes tools only in OpenAI's newer format.
        litellm = await load_litellm()
        other = in_responses_format(litellm, route)
        with suppress(AttemptFailed):
            await attempt(litellm, other, request, caches=False)
            return f"{said} It works in the Responses format: name the model {other.name}."
    return f"{said} Check that it can call tools, and any parameters that steerbot.toml gives it."
