"""Any LiteLLM model behind one bounded retry loop, which cancelling ends at once."""

import asyncio
import json
import random
from contextlib import suppress

from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.models.base import ContextTooLong, ModelFailed, Reply, Request
from bot.models.history import signatures, to_send, to_store
from bot.models.litellm_loader import load_litellm
from bot.models.route import Route, find_route
from bot.models.trouble import Trouble, diagnose

LONGEST_BACKOFF = 60  # seconds; a provider that asks for more is given up on
CHECK_TIMEOUT = 15
REMEMBERED_SIGNATURES = 100_000


class LiteLLMModel:
    def __init__(self, name: str, settings: Settings, *, backoff: float = 1) -> None:
        """`backoff` is the first wait between attempts, in seconds; it doubles each time."""
        self.name = name
        self._settings, self._backoff = settings, backoff
        self._names = list(dict.fromkeys([name, settings.fallback_model or name]))
        self._routes: dict[str, Route] = {}
        self._routing = asyncio.Lock()
        self._rejected: set[int] = set()
        self._falling_back = False  # while it is, the first model gets one attempt a step

    async def window(self) -> int:
        return (await self._route(self.name)).window

    async def reply(self, request: Request) -> Reply:
        failures: list[str] = []
        for name in self._names:
            if failures:
                request.on_retry(f"{failures[-1]} Switching to {name}.")
            try:
                reply = await self._persist(await self._route(name), request, self._falling_back and not failures)
                self._falling_back = bool(failures)
                return reply
            except SetupError as error:
                raise ModelFailed(" ".join([*failures, str(error)])) from None
            except Trouble as trouble:
                failures.append(f"The model {name} {trouble}.")
                if trouble.kind != "passing":
                    raise (ContextTooLong if trouble.kind == "too_long" else ModelFailed)(" ".join(failures)) from None
        raise ModelFailed(" ".join([*failures, "Try again later."]))

    async def check(self, probe: bool = False) -> None:
        """Raises `SetupError` for a wrong provider, key or name. Generates only when in doubt, or to `probe`."""
        for name in self._names:
            route = await self._route(name)
            if probe or await _in_doubt(route):
                hello = Request("", [{"role": "user", "content": "Say OK."}])
                try:
                    await self._ask(route, hello, max_tokens=1, timeout=CHECK_TIMEOUT)
                except Trouble as trouble:
                    # Some reasoning models object to a limit of one token, which shows that they exist.
                    rejected = trouble.kind == "rejected" and "tokens" not in str(trouble)
                    if rejected or trouble.kind == "setup" or (probe and trouble.kind == "passing"):
                        raise SetupError(f"The model {name} {trouble}.") from None

    async def _route(self, name: str) -> Route:
        if name not in self._routes:
            litellm = await load_litellm()
            async with self._routing:
                if name not in self._routes:
                    self._routes[name] = await asyncio.to_thread(find_route, litellm, name, self._settings)
        return self._routes[name]

    async def _persist(self, route: Route, request: Request, once: bool) -> Reply:
        attempt = 1
        while True:
            try:
                reply = await self._ask(route, request)
                if reply.message["content"].strip() or "tool_calls" in reply.message:
                    return reply
                if reply.cut_off:
                    raise Trouble("rejected", "used up its output on thinking. Raise STEERBOT_MAX_OUTPUT_TOKENS")
                raise Trouble("passing", "gave an empty reply")
            except Trouble as trouble:
                if trouble.kind == "stale_thinking" and self._reject_thinking(request):
                    continue
                spent = once or attempt >= trouble.attempts or trouble.retry_after > LONGEST_BACKOFF
                if spent or trouble.kind != "passing":
                    raise
                wait = max(trouble.retry_after, self._backoff * 2 ** (attempt - 1) * random.uniform(1, 1.25))
                attempt += 1
                request.on_retry(f"The model {trouble}. Attempt {attempt} of {trouble.attempts} in {wait:.0f} s.")
                await asyncio.sleep(wait)

    def _reject_thinking(self, request: Request) -> bool:
        """Leave this history's thinking out from now on, so that later steps need one request. False if it was out."""
        signed = set(signatures(request.messages))
        if signed <= self._rejected:
            return False
        self._rejected = signed | self._rejected if len(self._rejected) < REMEMBERED_SIGNATURES else signed
        return True

    async def _ask(self, route: Route, request: Request, **overrides: float) -> Reply:
        litellm = await load_litellm()
        options = route.options | overrides
        messages = to_send(request.system, request.messages, route, self._rejected)
        tools = json.loads(json.dumps(request.tools)) or None  # a quick copy: LiteLLM does not promise to leave it be
        try:
            async with asyncio.timeout(options["timeout"]):
                response = await litellm.acompletion(messages=messages, tools=tools, **options)
            choice = response.choices[0]
        except Exception as error:
            raise diagnose(litellm, error, route) from None
        answer = choice.message.model_dump(mode="json", exclude_none=True, warnings=False)
        if choice.finish_reason == "content_filter" or answer.get("refusal"):
            raise Trouble("refused", "refused the request. Reword it, or start afresh with !new")
        return Reply(
            to_store(answer, route),
            input_tokens=response.usage.prompt_tokens,
            output_tokens=response.usage.completion_tokens,
            cost=response._hidden_params.get("response_cost") if route.priced else None,
            cut_off=choice.finish_reason == "length",
        )


async def _in_doubt(route: Route) -> bool:
    """Whether the name may be wrong, or the key, as far as can be told for free."""
    if "api_base" not in route.options:
        return not route.known
    if not route.name.startswith("openai/") or "api_key" not in route.options:
        return False
    import aiohttp

    url = route.options["api_base"].rstrip("/") + "/models"
    headers = {"Authorization": f"Bearer {route.options['api_key']}"}
    with suppress(aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
        timeout = aiohttp.ClientTimeout(CHECK_TIMEOUT)
        async with aiohttp.request("GET", url, headers=headers, timeout=timeout, allow_redirects=False) as response:
            if response.status == 401:
                return True
            return route.name.removeprefix("openai/") not in {entry["id"] for entry in (await response.json())["data"]}
    return False
