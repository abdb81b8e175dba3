"""Any LiteLLM model, with its fallback."""

from functools import partial

from bot.config.models import ModelOptions
from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.models.base import ModelFailed, Reply, Request, RequestRefused
from bot.models.endpoint import Endpoint
from bot.models.failures import AttemptFailed
from bot.models.litellm_loader import load_litellm
from bot.models.route import Route, find_route


class LiteLLMModel:
    def __init__(self, name: str, settings: Settings, options: ModelOptions, *, backoff: float = 1) -> None:
        async def route_of(its_name: str) -> Route:
            return await find_route(await load_litellm(), its_name, settings, options, is_fallback=its_name != name)

        self.name = name
        names = dict.fromkeys((name, settings.fallback_model or name))
        self.endpoints = [Endpoint(each, partial(route_of, each), backoff) for each in names]  # in the order tried
        self._answered_last = self.endpoints[0]

    async def window(self) -> int:
        return (await self._answered_last.route()).window

    async def reply(self, request: Request) -> Reply:
        reasons: list[str] = []
        for endpoint in self.endpoints:
            is_last = endpoint is self.endpoints[-1]
            # A model that is known to be down must not hold up every step with its retries.
            is_known_to_fail = not is_last and endpoint is not self._answered_last
            try:
                reply = await (endpoint.ask(request, may_retry=False) if is_known_to_fail else endpoint.reply(request))
            except SetupError as error:
                raise ModelFailed(" ".join([*reasons, str(error)])) from None
            except AttemptFailed as failure:
                if is_last or failure.kind in ("refused", "setup"):
                    kind = RequestRefused if failure.kind in ("too long", "rejected") else ModelFailed
                    raise kind(" ".join([*reasons, failure.told_of(endpoint.name)])) from None
                reasons.append(f"The model {endpoint.name} {failure.reason}.")
                request.on_retry(f"Switching to {self.endpoints[-1].name}. {reasons[-1]}")
            else:
                self._answered_last = endpoint
                break
        return reply
