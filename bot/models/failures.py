"""Sorts what a provider call can raise into what to do about it, in words that hold no key."""

import os
import re
from dataclasses import dataclass
from types import ModuleType
from typing import Literal, TypeAlias

from bot.config.secrets import Masker
from bot.models.route import Route

FailureKind: TypeAlias = Literal["transient", "stale_thinking", "too_long", "refused", "setup", "rejected"]

_STALE_THINKING = re.compile(r"thinking|thought.?signature|encrypted.content|type 'reasoning'", re.IGNORECASE)
_EXCEPTION_NAMES = re.compile(r"^(?:(?:litellm\.)?\w*(?:Error|Exception|Timeout)\b[\s:-]*)+")
_JSON_MESSAGE = re.compile(r'"message":\s*"((?:[^"\\]|\\.)+)"')
_MAX_DETAIL_CHARS = 300


@dataclass(eq=False)
class AttemptFailed(Exception):
    """One request to a provider failed. Only the `transient` kind is worth repeating as it is."""

    kind: FailureKind
    reason: str  # continues "The model ..."
    retry_after: float = 0
    max_attempts: int = 5
    about_tokens: bool = False  # the provider objected to a number of tokens


def classify(litellm: ModuleType, error: Exception, route: Route) -> AttemptFailed:
    status = getattr(error, "status_code", 0)
    detail = _detail(error, route)
    if isinstance(error, TimeoutError | litellm.Timeout):
        return AttemptFailed("transient", "did not answer in time", max_attempts=2)
    if isinstance(error, litellm.ContextWindowExceededError) or status == 413:
        return AttemptFailed("too_long", f"cannot take this much text ({detail})")
    if isinstance(error, litellm.ContentPolicyViolationError):
        return AttemptFailed("refused", f"refused the request ({detail}). Reword it, or start afresh with !new")
    if status in (401, 403) or "API key not valid" in detail:  # Gemini says so with a 400
        key = "STEERBOT_API_KEY" if route.api_base or route.api_key else "the provider's key"
        return AttemptFailed("setup", f"did not accept the key ({detail}). Check {key}")
    if status == 404:
        return AttemptFailed("setup", f"was not found ({detail}). Check the model's name and STEERBOT_API_BASE")
    if status == 429:
        return AttemptFailed("transient", f"is rate limited ({detail})", retry_after=_retry_after(error))
    if status == 400 and _STALE_THINKING.search(detail):
        return AttemptFailed("stale_thinking", f"rejected the request ({detail})")
    is_client_error = 400 <= status < 500 and status not in (408, 409)
    is_unreadable = "converting to valid response" in detail  # LiteLLM's own 422, for an answer that it cannot parse
    if is_client_error and not is_unreadable:
        return AttemptFailed("rejected", f"rejected the request ({detail})", about_tokens="tokens" in detail)
    return AttemptFailed("transient", f"is unavailable ({detail})")


def _retry_after(error: Exception) -> float:
    headers = getattr(error, "litellm_response_headers", None) or {}
    seconds = str(headers.get("retry-after", ""))
    return float(seconds) if re.fullmatch(r"\d+\.?\d*", seconds) else 0


def _detail(error: Exception, route: Route) -> str:
    """The provider's own words, on one line and without LiteLLM's wrapping."""
    mask = Masker(os.environ, [route.api_key])
    text = mask(str(error)).partition("Traceback")[0]
    in_json = _JSON_MESSAGE.search(text)
    message = in_json[1] if in_json else _EXCEPTION_NAMES.sub("", text)
    one_line = " ".join(message.split())
    return one_line[:_MAX_DETAIL_CHARS].rstrip(".") or type(error).__name__
