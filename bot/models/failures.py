"""Sorts what a provider call can raise into what to do about it, in words that hold no key."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Literal, TypeAlias

from bot.config.secrets import Masker
from bot.core.text import brief, duration
from bot.models.route import Route

# An outage or a slip may pass by itself. A request that is too long or rejected may be mended.
FailureKind: TypeAlias = Literal["outage", "slip", "too long", "rejected", "unpaid", "refused", "setup"]

_EXCEPTION_NAMES = re.compile(r"^(?:(?:litellm\.)?\w*(?:Error|Exception|Timeout)\b[\s:-]*)+")
_JSON_MESSAGE = re.compile(r"""["'](?:message|error)["']:\s*(["'])((?:(?!\1)[^\\]|\\.)+)\1""")
_DELAY = re.compile(r"(?:retryDelay\W+|(?:try again|retry) in )(?:(\d+)m)?(\d+(?:\.\d+)?)s", re.IGNORECASE)
_ABOUT_MONEY = re.compile(r"credit|billing|budget.{0,20}exceeded|exceeded.{0,20}budget|spending limit", re.IGNORECASE)
_ABOUT_THE_REPLY = re.compile(r"failed_generation|tool_use_failed|output_parse_failed")
_BUGS = (ValueError, TypeError, LookupError, AttributeError)  # what reading an odd answer raises
_MAX_DETAIL_CHARS = 300


@dataclass(eq=False)
class AttemptFailed(Exception):
    """One request to a provider failed."""

    kind: FailureKind
    reason: str  # continues "The model ..."
    remedy: str = ""
    retry_after: float = 0
    max_attempts: int = 1
    may_be_billed: bool = False  # even if nothing came
    may_be_the_history: bool = False
    is_overload: bool = False  # fewer calls at once may help

    def told_of(self, model: str) -> str:
        return f"The model {model} {self.reason}. {self.remedy}".strip()


def broke_off(detail: str = "its stream ended before the reply did") -> AttemptFailed:
    return _outage(f"broke off ({detail})")


def refused(detail: str) -> AttemptFailed:
    reason = "refused the request" + (f" ({brief(detail, _MAX_DETAIL_CHARS).rstrip('.')})" if detail else "")
    return AttemptFailed("refused", reason, "Reword it, or start afresh with !new.", may_be_billed=True)


def classify(litellm: ModuleType, error: Exception, route: Route, *, has_written: bool = False) -> AttemptFailed:
    causes = list(_causes(error))
    if isinstance(error, litellm.exceptions.MidStreamFallbackError):
        error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", 0)
    detail = _detail(error, route)
    everything = " ".join(f"{cause} {getattr(cause, 'body', '')}" for cause in causes)

    if isinstance(error, TimeoutError):
        remedy = "Raise STEERBOT_MAX_RUN_SECONDS."
        return AttemptFailed("slip", "took longer than a whole run may", remedy, may_be_billed=True)
    if any(isinstance(cause, litellm.Timeout | TimeoutError) for cause in causes):
        return _silent(route.silence)
    if missing := next((cause for cause in causes if isinstance(cause, ImportError)), None):
        return AttemptFailed("setup", f"needs a package ({missing})", "Install it beside steerbot.")
    if isinstance(error, litellm.ContextWindowExceededError) or status == 413 or "Request too large" in detail:
        remedy = "Send a shorter task after !new."
        return AttemptFailed("too long", f"cannot take this much text ({detail})", remedy, may_be_the_history=True)
    if isinstance(error, litellm.ContentPolicyViolationError):
        return refused(detail)
    if status == 402 or "insufficient_quota" in everything or (status in (400, 403) and _ABOUT_MONEY.search(detail)):
        return AttemptFailed("unpaid", f"is out of credit ({detail})", "Add credit or raise the limit at its provider.")
    if status in (401, 403) or "API key not valid" in detail:  # Gemini says so with a 400
        key = "STEERBOT_API_KEY" if route.access.api_base or route.access.api_key else "the provider's key"
        return AttemptFailed("setup", f"did not accept the key ({detail})", f"Check {key}.")
    if status == 404:  # which is also how OpenRouter says that none of a model's hosts takes images
        remedy = "Check the model's name and STEERBOT_API_BASE."
        return AttemptFailed("setup", f"was not found ({detail})", remedy, may_be_the_history="image" in detail)
    if status == 429:
        return _rate_limited(detail, _retry_after(error, everything))
    if _ABOUT_THE_REPLY.search(everything):
        return slip(f"wrote a reply that its provider could not read ({detail})")
    if status in range(400, 500) and status not in (408, 409) and not has_written:
        remedy = "If it happens again after !new, run steerbot doctor."
        return AttemptFailed("rejected", f"rejected the request ({detail})", remedy, may_be_the_history=True)
    if any(map(_is_about_the_line, causes)):
        return broke_off("the connection was lost") if has_written else _outage(f"could not be reached ({detail})")
    if isinstance(causes[-1], _BUGS):
        return slip(f"gave an answer that could not be read ({detail})")
    if has_written:
        return broke_off(detail)
    # That is how local servers refuse a request, and how LiteLLM reports an error inside a stream.
    unavailable = _outage(f"is unavailable ({detail})", may_be_the_history=status in (0, 500))
    return replace(unavailable, is_overload=status in (503, 529) or "overloaded" in detail.lower())


def _is_about_the_line(error: BaseException) -> bool:
    """LiteLLM reaches different providers through different HTTP libraries, whose errors share no base."""
    is_of_a_library = type(error).__module__.startswith(("aiohttp", "httpx", "httpcore"))
    return isinstance(error, OSError) or (is_of_a_library and not hasattr(error, "response"))


def _outage(reason: str, *, may_be_the_history: bool = False) -> AttemptFailed:
    return AttemptFailed("outage", reason, "Try again later.", max_attempts=5, may_be_the_history=may_be_the_history)


def _silent(seconds: float) -> AttemptFailed:
    remedy = "Try again later, or raise STEERBOT_MODEL_TIMEOUT."
    reason = f"was silent for {duration(seconds)}"
    # A local server keeps what it has no room for in a queue, and says nothing.
    return AttemptFailed("outage", reason, remedy, max_attempts=2, may_be_billed=True, is_overload=True)


def slip(reason: str) -> AttemptFailed:
    remedy = "Ask again; if it keeps happening, run steerbot doctor."
    return AttemptFailed("slip", reason, remedy, max_attempts=3, may_be_billed=True)


def _rate_limited(detail: str, retry_after: float) -> AttemptFailed:
    remedy = f"It asks to wait {duration(retry_after)}." if retry_after else "Wait, or raise the limit at its provider."
    reason = f"is rate limited ({detail})"
    return AttemptFailed("outage", reason, remedy, retry_after=retry_after, max_attempts=5, is_overload=True)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """From the outermost in. LiteLLM wraps an error several times, and each wrapping loses something."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = getattr(error, "original_exception", None) or error.__cause__ or error.__context__


def _retry_after(error: Exception, everything: str) -> float:
    headers = getattr(error, "litellm_response_headers", None) or {}
    if re.fullmatch(r"\d+\.?\d*", seconds := str(headers.get("retry-after", ""))):
        return float(seconds)
    delay = _DELAY.search(everything)
    return 60 * int(delay[1] or 0) + float(delay[2]) if delay else 0


def _detail(error: Exception, route: Route) -> str:
    """The provider's own words, on one line and without LiteLLM's wrapping."""
    mask = Masker(os.environ, [route.access.api_key])
    text = mask(str(error)).partition("Traceback")[0].partition(" Handle with `litellm")[0]
    in_json = _JSON_MESSAGE.search(text)
    message = in_json[2] if in_json else _EXCEPTION_NAMES.sub("", text)
    one_line = " ".join(message.split())
    return one_line[:_MAX_DETAIL_CHARS].rstrip(".") or type(error).__name__
