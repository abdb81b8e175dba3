"""What a request is booked for: the provider's own figures where they can be true, and otherwise an estimate."""

import json
from contextlib import suppress
from itertools import takewhile
from types import ModuleType
from typing import Any

from bot.config.models import Price
from bot.models.assembly import Assembly
from bot.models.base import Json, Request, Usage, tools_text
from bot.models.facts import MILLION
from bot.models.route import Route
from bot.models.sizes import CHARS_PER_TOKEN, tokens_in

_HIDDEN_INPUT = 10_000  # tokens that a provider may add of its own
_MOST_FOR_AN_IMAGE = 50_000
_LONGEST_REPLY = 1_000_000  # tokens, where the model's own limit is unknown
_LONGEST_REASONING = 128_000
_DEAREST_TOKEN = 0.001  # dollars; several times any price that has been asked
_LARGEST_FEE = 1.0  # dollars for a request, besides its tokens


def usage_of(litellm: ModuleType, assembly: Assembly, request: Request, route: Route, *, caches: bool) -> Usage:
    """`caches` is whether this provider has been seen to read from its cache."""
    reported = _reported(litellm, assembly.usage)
    received = assembly.chars // CHARS_PER_TOKEN
    input_tokens = reported.prompt_tokens
    output_tokens = reported.completion_tokens
    cached = getattr(reported.prompt_tokens_details, "cached_tokens", 0) or 0
    written = getattr(reported.prompt_tokens_details, "cache_creation_tokens", 0) or 0

    is_input_true = _could_be_input(input_tokens, request) and 0 <= cached <= cached + written <= input_tokens
    is_output_true = min(received, 1) <= output_tokens <= _most_output(route)
    if not is_input_true:
        input_tokens = input_estimate(request)
        cached = request.counted_tokens if caches else 0
        written = 0
    if not is_output_true:
        output_tokens = received
    elif not assembly.finish_reason:  # the count comes last
        output_tokens = max(output_tokens, received)

    is_exact = is_input_true and is_output_true and bool(assembly.finish_reason)
    cost = _exact_cost(litellm, reported, route) if is_exact and not route.has_own_price else None
    if cost is None and route.price:
        fresh = input_tokens - cached - written
        cost = cost_at(route.price, fresh=fresh, cached=cached, written=written, out=output_tokens)
    return Usage(input_tokens, output_tokens, cost, cached_tokens=cached, estimated=not is_exact)


def _reported(litellm: ModuleType, usage: Json) -> Any:
    """LiteLLM's `Usage`, which knows each provider's name for cached tokens."""
    try:
        reported = litellm.Usage(**usage)
    except (ValueError, TypeError):
        return litellm.Usage()
    # Gemini's compatible address counts thinking only in the total.
    reported.completion_tokens = max(reported.completion_tokens, reported.total_tokens - reported.prompt_tokens)
    return reported


def input_estimate(request: Request) -> int:
    preamble = len(request.system) + len(tools_text(request.tools))
    since_reply = takewhile(lambda message: message["role"] != "assistant", reversed(request.messages))
    by_count = request.counted_tokens + tokens_in(since_reply)
    return max(preamble // CHARS_PER_TOKEN + tokens_in(request.messages), by_count)


def _most_output(route: Route) -> int:
    """Some providers let reasoning go past the limit."""
    return min(_LONGEST_REPLY, route.output_limit + _LONGEST_REASONING) if route.output_limit else _LONGEST_REPLY


def _could_be_input(tokens: int, request: Request) -> bool:
    """No token is shorter than a byte."""
    if tokens <= 2 * request.counted_tokens + _HIDDEN_INPUT:  # nearly every call, which is spared the measuring
        return tokens > 0
    sent = json.dumps([request.system, request.messages, request.tools])
    return tokens <= len(sent) + sent.count('"type": "image_url"') * _MOST_FOR_AN_IMAGE + _HIDDEN_INPUT


def _exact_cost(litellm: ModuleType, reported: Any, route: Route) -> float | None:
    """As the provider or gateway says, or else by LiteLLM's list, which knows of rates for long requests and hours.

    Zero is how both say that they know none.
    """
    most = (reported.prompt_tokens + reported.completion_tokens) * _DEAREST_TOKEN + _LARGEST_FEE
    cost = getattr(reported, "cost", None)
    if getattr(reported, "is_byok", False):  # with the team's own key, OpenRouter's cost is only its fee
        cost = (cost or 0) + ((getattr(reported, "cost_details", None) or {}).get("upstream_inference_cost") or 0)
    if isinstance(cost, int | float) and 0 < cost <= most:
        return float(cost)
    if route.listed_as:
        with suppress(Exception):  # it raises no narrower kind
            without_cost = reported.model_copy(update={"cost": None})
            return sum(litellm.cost_per_token(model=route.listed_as, usage_object=without_cost)) or None
    return None


def cost_at(price: Price, *, fresh: int, cached: int, written: int, out: int) -> float:
    cached_price = price.input if price.cached_input is None else price.cached_input
    write_price = price.input if price.cache_write is None else price.cache_write
    return (fresh * price.input + cached * cached_price + written * write_price + out * price.output) / MILLION
