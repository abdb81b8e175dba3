"""Any LiteLLM model behind one bounded retry loop, which cancelling ends at once."""

import asyncio
import random
from dataclasses import replace

from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.models.base import ContextTooLong, ModelFailed, Reply, Request
from bot.models.failures import AttemptFailed, classify
from bot.models.history import copy_json, signatures, to_send, to_store
from bot.models.litellm_loader import load_litellm
from bot.models.route import Route, find_route

LONGEST_BACKOFF = 60  # seconds; a provider that asks for more is given up on
CHECK_TIMEOUT = 15
REMEMBERED_SIGNATURES = 100_000


class LiteLLMModel:
    def __init__(self, name: str, settings: Settings, *, backoff: float = 1) -> None:
        """`backoff` is the first wait between attempts, in seconds; it doubles each time."""
        self.name = name
        self._settings = settings
        self._backoff = backoff
        self._names = [name]  # in the order in which they are tried
        if settings.fallback_model not in ("", name):
            self._names.append(settings.fallback_model)
        self._routes: dict[str, Route] = {}
        self._finding_route = asyncio.Lock()
        self._rejected_signatures: set[int] = set()
        self._fallback_answered_last = False

    async def window(self) -> int:
        route = await self._route(self.name)
        return route.window

    async def reply(self, request: Request) -> Reply:
        reasons: list[str] = []
        for name in self._names:
            is_fallback = name != self.name
            if is_fallback:
                request.on_retry(f"{reasons[-1]} Switching to {name}.")
            # A model that is known to be down must not hold up every step with its retries.
            may_retry = is_fallback or not self._fallback_answered_last
            try:
                reply = await self._ask_with_retries(await self._route(name), request, may_retry=may_retry)
            except SetupError as error:
                raise ModelFailed(" ".join([*reasons, str(error)])) from None
            except AttemptFailed as failure:
                reasons.append(f"The model {name} {failure.reason}.")
                if failure.kind == "too_long":
                    raise ContextTooLong(" ".join(reasons)) from None
                if failure.kind != "transient":
                    raise ModelFailed(" ".join(reasons)) from None
            else:
                self._fallback_answered_last = is_fallback
                return reply
        raise ModelFailed(" ".join([*reasons, "Try again later."]))

    async def check(self, probe: bool = False) -> None:
        """Raises `SetupError` for a wrong provider, key or name. Generates only when in doubt, or to `probe`."""
        hello = Request(system="", messages=[{"role": "user", "content": "Say OK."}])
        for name in self._names:
            route = await self._route(name)
            if not probe and not await _in_doubt(route):
                continue
            try:
                await self._ask(replace(route, max_tokens=1, timeout=CHECK_TIMEOUT), hello)
            except AttemptFailed as failure:
                if _fails_check(failure, probe=probe):
                    raise SetupError(f"The model {name} {failure.reason}.") from None

    async def _route(self, name: str) -> Route:
        if name not in self._routes:
            litellm = await load_litellm()
            async with self._finding_route:
                if name not in self._routes:
                    self._routes[name] = await asyncio.to_thread(find_route, litellm, name, self._settings)
        return self._routes[name]

    async def _ask_with_retries(self, route: Route, request: Request, *, may_retry: bool) -> Reply:
        attempt = 1
        while True:
            try:
                return _require_content(await self._ask(route, request))
            except AttemptFailed as failure:
                if failure.kind == "stale_thinking" and self._drop_thinking(request):
                    continue
                has_attempts_left = may_retry and attempt < failure.max_attempts
                is_worth_waiting = failure.kind == "transient" and failure.retry_after <= LONGEST_BACKOFF
                if not (has_attempts_left and is_worth_waiting):
                    raise
                backoff = self._backoff * 2 ** (attempt - 1) * random.uniform(1, 1.25)
                wait = max(failure.retry_after, backoff)
                attempt += 1
                request.on_retry(
                    f"The model {failure.reason}. Attempt {attempt} of {failure.max_attempts} in {wait:.0f} s."
                )
                await asyncio.sleep(wait)

    def _drop_thinking(self, request: Request) -> bool:
        """Leave this history's thinking out from now on, so that later steps need one request. False if it was out."""
        signed = set(signatures(request.messages))
        if signed <= self._rejected_signatures:
            return False
        if len(self._rejected_signatures) >= REMEMBERED_SIGNATURES:
            self._rejected_signatures.clear()
        self._rejected_signatures |= signed
        return True

    async def _ask(self, route: Route, request: Request) -> Reply:
        litellm = await load_litellm()
        messages = to_send(request.system, request.messages, route, self._rejected_signatures)
        tools = copy_json(request.tools)  # LiteLLM may change what it is given
        try:
            async with asyncio.timeout(route.timeout):
                response = await litellm.acompletion(
                    model=route.name,
                    messages=messages,
                    tools=tools or None,
                    max_tokens=route.max_tokens,
                    timeout=route.timeout,
                    max_retries=0,  # OpenAI's SDK would retry inside each of our attempts
                    api_key=route.api_key or None,
                    api_base=route.api_base or None,
                )
            choice = response.choices[0]
        except Exception as error:
            raise classify(litellm, error, route) from None
        answer = choice.message.model_dump(mode="json", exclude_none=True, warnings=False)
        if choice.finish_reason == "content_filter" or answer.get("refusal"):
            raise AttemptFailed("refused", "refused the request. Reword it, or start afresh with !new")
        return Reply(
            message=to_store(answer, route),
            input_tokens=response.usage.prompt_tokens,
            output_tokens=response.usage.completion_tokens,
            cost=response.hidden_params.get("response_cost") if route.priced else None,
            cut_off=choice.finish_reason == "length",
        )


def _require_content(reply: Reply) -> Reply:
    if reply.message["content"].strip() or "tool_calls" in reply.message:
        return reply
    if reply.cut_off:
        raise AttemptFailed("rejected", "used up its output on thinking. Raise STEERBOT_MAX_OUTPUT_TOKENS")
    raise AttemptFailed("transient", "gave an empty reply")


def _fails_check(failure: AttemptFailed, *, probe: bool) -> bool:
    if failure.kind == "rejected":
        # Some reasoning models object to a limit of one token, which shows that they exist.
        return not failure.about_tokens
    if failure.kind == "transient":
        return probe
    return failure.kind == "setup"


async def _in_doubt(route: Route) -> bool:
    """Whether the name may be wrong, or the key, as far as can be told for free."""
    if not route.api_base:
        return not route.known
    has_model_list = route.name.startswith("openai/") and bool(route.api_key)
    return has_model_list and await _server_disowns(route)


async def _server_disowns(route: Route) -> bool:
    """Whether an OpenAI-compatible server rejects the key, or leaves the model off its list."""
    import aiohttp  # slow to import, and most commands never get here

    try:
        async with aiohttp.request(
            "GET",
            route.api_base.rstrip("/") + "/models",
            headers={"Authorization": f"Bearer {route.api_key}"},
            timeout=aiohttp.ClientTimeout(CHECK_TIMEOUT),
            allow_redirects=False,
        ) as response:
            if response.status == 401:
                return True
            listing = await response.json()
        listed = {entry["id"] for entry in listing["data"]}
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):  # it is down, or keeps no list
        return False
    return route.name.removeprefix("openai/") not in listed
