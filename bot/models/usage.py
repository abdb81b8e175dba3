"""What a request is booked for: the provider's own figures where they can be true, and otherwise an estimate."""

import json
from dataclasses import dataclass
from typing import Any

from bot.config.models import Price
from bot.models.base import Request, Usage
from bot.models.facts import MILLION
from bot.models.route import Route
from bot.models.sizes import CHARS_PER_TOKEN, tokens_in

_HIDDEN_INPUT = 10_000  # tokens that a provider may add of its own
_MOST_FOR_AN_IMAGE = 50_000
_LONGEST_REPLY = 1_000_000  # tokens, where the model's own limit is unknown
_DEAREST_TOKEN = 0.001  # dollars; several times any price that has been asked
_LARGEST_FEE = 1.0  # dollars for a request, besides its tokens


@dataclass(frozen=True, slots=True)
class Exchange:
    """How far one request got."""

    reported: Any  # LiteLLM's `Usage`, or None
    chars_received: int
    is_whole: bool


def usage_of(exchange: Exchange, request: Request, route: Route, *, caches: bool) -> Usage:
    """`caches` is whether this provider has been seen to read from its cache."""
    reported = exchange.reported
    received = exchange.chars_received // CHARS_PER_TOKEN
    input_tokens = getattr(reported, "prompt_tokens", 0) or 0
    output_tokens = getattr(reported, "completion_tokens", 0) or 0
    details = getattr(reported, "prompt_tokens_details", None)
    cached = getattr(details, "cached_tokens", 0) or 0
    written = getattr(details, "cache_creation_tokens", 0) or 0

    is_input_true = _could_be_input(input_tokens, request)
    is_output_true = min(received, 1) <= output_tokens <= _LONGEST_REPLY
    if not is_input_true:
        input_tokens = max(input_estimate(request), request.counted_tokens)
        cached = request.counted_tokens if caches else 0
        written = 0
    if not is_output_true:
        output_tokens = received
    elif not exchange.is_whole:  # the count comes last
        output_tokens = max(output_tokens, received)
    cached = min(max(cached, 0), input_tokens)
    written = min(max(written, 0), input_tokens - cached)

    is_exact = is_input_true and is_output_true and exchange.is_whole
    cost = _reported_cost(reported, input_tokens + output_tokens) if is_exact and not route.has_own_price else None
    if cost is None and route.price:
        cost = _cost(
            route.price, fresh=input_tokens - cached - written, cached=cached, written=written, out=output_tokens
        )
    return Usage(input_tokens, output_tokens, cost, cached_tokens=cached, estimated=not is_exact)


def input_estimate(request: Request) -> int:
    preamble = len(request.system) + len(json.dumps(request.tools))
    return preamble // CHARS_PER_TOKEN + tokens_in(request.messages)


def _could_be_input(tokens: int, request: Request) -> bool:
    """No token is shorter than a byte."""
    if tokens <= 2 * request.counted_tokens + _HIDDEN_INPUT:  # nearly every call, which is spared the measuring
        return tokens > 0
    sent = json.dumps([request.system, request.messages, request.tools])
    return tokens <= len(sent) + sent.count('"type": "image_url"') * _MOST_FOR_AN_IMAGE + _HIDDEN_INPUT


def _reported_cost(reported: Any, tokens: int) -> float | None:
    """The provider's or gateway's own, or else LiteLLM's from its list. Zero is how both say that they know none."""
    cost = getattr(reported, "cost", None)
    return float(cost) if isinstance(cost, int | float) and 0 < cost <= tokens * _DEAREST_TOKEN + _LARGEST_FEE else None


def _cost(price: Price, *, fresh: int, cached: int, written: int, out: int) -> float:
    cached_price = price.input if price.cached_input is None else price.cached_input
    write_price = price.input if price.cache_write is None else price.cache_write
    return (fresh * price.input + cached * cached_price + written * write_price + out * price.output) / MILLION
