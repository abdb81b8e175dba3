"""Sorts what a provider call can raise into what to do about it, in words that hold no key."""

import os
import re
from types import ModuleType
from typing import Literal, TypeAlias

from bot.config.secrets import Masker
from bot.models.route import Route

Kind: TypeAlias = Literal["passing", "stale_thinking", "too_long", "refused", "setup", "rejected"]

_STALE_THINKING = re.compile(r"thinking|thought.?signature|encrypted.content|type 'reasoning'", re.IGNORECASE)
_WRAPPING = re.compile(r"^(?:(?:litellm\.)?\w*(?:Error|Exception|Timeout)\b[\s:-]*)+")


class Trouble(Exception):
    """Only the `passing` kind is worth a retry."""

    def __init__(self, kind: Kind, reason: str, retry_after: float = 0, attempts: int = 5) -> None:
        super().__init__(reason)
        self.kind, self.retry_after, self.attempts = kind, retry_after, attempts


def diagnose(litellm: ModuleType, error: Exception, route: Route) -> Trouble:
    status, detail = getattr(error, "status_code", 0), _detail(error, route)
    if isinstance(error, TimeoutError | litellm.Timeout):
        return Trouble("passing", "did not answer in time", attempts=2)
    if isinstance(error, litellm.ContextWindowExceededError) or status == 413:
        return Trouble("too_long", f"cannot take this much text ({detail})")
    if isinstance(error, litellm.ContentPolicyViolationError):
        return Trouble("refused", f"refused the request ({detail}). Reword it, or start afresh with !new")
    if status in (401, 403) or "API key not valid" in detail:
        key = "STEERBOT_API_KEY" if "api_base" in route.options or "api_key" in route.options else "the provider's key"
        return Trouble("setup", f"did not accept the key ({detail}). Check {key}")
    if status == 404:
        return Trouble("setup", f"was not found ({detail}). Check the model's name and STEERBOT_API_BASE")
    if status == 429:
        wait = str((getattr(error, "litellm_response_headers", None) or {}).get("retry-after", ""))
        return Trouble("passing", f"is rate limited ({detail})", float(wait) if re.fullmatch(r"\d+\.?\d*", wait) else 0)
    if status == 400 and _STALE_THINKING.search(detail):
        return Trouble("stale_thinking", f"rejected the request ({detail})")
    unreadable = "converting to valid response" in detail  # LiteLLM's own 422, for an answer that it cannot parse
    if 400 <= status < 500 and status not in (408, 409) and not unreadable:
        return Trouble("rejected", f"rejected the request ({detail})")
    return Trouble("passing", f"is unavailable ({detail})")


def _detail(error: Exception, route: Route) -> str:
    text = Masker(os.environ, [route.options.get("api_key", "")])(str(error).partition("Traceback")[0])
    quoted = re.search(r'"message":\s*"((?:[^"\\]|\\.)+)"', text)
    return (
        " ".join((quoted[1] if quoted else _WRAPPING.sub("", text)).split())[:300].rstrip(".") or type(error).__name__
    )
