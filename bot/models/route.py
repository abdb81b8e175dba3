"""All that is settled about a model before it is called: where requests go, what it takes, and what it costs."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from bot.config.models import ModelEntry, ModelOptions, Price
from bot.config.settings import Settings
from bot.models import servers
from bot.models.access import COMPATIBLE, INVOKE, RESPONSES, Access, find_access, without_format
from bot.models.dialect import Dialect, dialect_of
from bot.models.facts import Facts, facts_in, listing_of

ASSUMED_WINDOW = 32_000  # for a model of which nobody says


@dataclass(frozen=True, slots=True)
class Route:
    access: Access
    dialect: Dialect
    window: int
    output_limit: int | None  # None leaves it to the provider
    sees_images: bool
    calls_tools: bool | None
    price: Price | None
    silence: float  # seconds for which it may send nothing
    longest_call: float
    parameters: Mapping[str, Any] = field(default_factory=dict, repr=False)  # the operator's own
    listed_as: str = ""  # its name in LiteLLM's list, if its price is from there
    has_own_price: bool = False  # the operator gave it, so it counts before a reported cost
    is_window_assumed: bool = False
    is_in_doubt: bool = False  # the name may be wrong, or the key, as far as can be told for free
    is_provisional: bool = False  # its server could not be asked

    @property
    def name(self) -> str:
        return self.access.name


async def find_route(
    litellm: ModuleType, name: str, settings: Settings, options: ModelOptions, *, is_fallback: bool = False
) -> Route:
    entry = options.entry(name)
    access, listing, address = await asyncio.to_thread(_look_up, litellm, name, settings)
    is_listed = facts_in(listing).price is not None
    must_ask = address and (not is_listed or servers.is_self_hosted(access))
    report = await servers.ask_server(access, address) if must_ask else servers.Report()
    if report.ollama_at or access.provider == "ollama":
        # Only Ollama's own chat format both calls tools and takes a window. The others cut a long request silently.
        access = replace(access, provider="ollama_chat", api_base=report.ollama_at or access.api_base)
    base_model = entry.base_model or report.facts.base_model or ""
    listing = await asyncio.to_thread(_best_listing, litellm, access, base_model, listing)
    facts = _operators_facts(entry).over(report.facts).over(facts_in(listing))
    access = replace(access, model=_best_format(access, address, listing) + access.model)
    _introduce(litellm, access)
    window = _window(facts, entry, settings, is_fallback=is_fallback)
    return Route(
        access=access,
        dialect=dialect_of(litellm, access, listing, base_model=base_model, effort=options.reasoning_effort),
        window=window or ASSUMED_WINDOW,
        output_limit=_output_limit(facts, settings),
        sees_images=bool(facts.sees_images),
        calls_tools=facts.calls_tools,
        price=facts.price,
        silence=settings.model_timeout,
        longest_call=max(settings.max_run_seconds, settings.model_timeout),
        parameters=({} if is_fallback else options.parameters) | entry.parameters,
        listed_as=without_format(access.name) if is_listed and not (report.facts.price or base_model) else "",
        has_own_price=entry.price is not None,
        is_window_assumed=window is None,
        is_in_doubt=report.disowns or not (is_listed or access.api_base or report.facts.window),
        is_provisional=report.is_down,
    )


def in_responses_format(litellm: ModuleType, route: Route) -> Route:
    access = replace(route.access, model=RESPONSES + route.access.model)
    _introduce(litellm, access)
    return replace(route, access=access, dialect=dialect_of(litellm, access, {}, base_model="", effort="").plain)


def _look_up(litellm: ModuleType, name: str, settings: Settings) -> tuple[Access, Mapping[str, Any], str]:
    access = find_access(litellm, name, settings)
    if access.provider not in ("openai", COMPATIBLE):
        litellm.encode(text="")  # other providers' first call loads this tokenizer, which takes 0.2 s
    is_ollama = access.provider.startswith("ollama")  # which LiteLLM would look for at the wrong address
    listing = {} if is_ollama else listing_of(litellm, without_format(access.name))
    *_, usual_address = litellm.get_llm_provider(access.name)
    return access, listing, servers.address_of(access, usual_address)


def _best_listing(litellm: ModuleType, access: Access, base_model: str, own: Mapping[str, Any]) -> Mapping[str, Any]:
    if base_model and not base_model.startswith("ollama"):
        names = (base_model,) if "/" in base_model else (f"{access.provider}/{base_model}", base_model)
        return listing_of(litellm, *names) or own
    if own or access.provider != COMPATIBLE or "/" in access.model:
        return own
    # The same model has the same abilities on anyone's server, but not the same price.
    return {key: value for key, value in listing_of(litellm, access.model).items() if "cost" not in key}


def _operators_facts(entry: ModelEntry) -> Facts:
    return Facts(sees_images=entry.sees_images, price=entry.price)


def _best_format(access: Access, address: str, listing: Mapping[str, Any]) -> str:
    """The one in which the model gets its reasoning back as it came, unless the operator has named one."""
    if "/" in access.model:
        return ""
    if access.provider == "bedrock" and "anthropic.claude" in access.model:
        return INVOKE  # in the other, LiteLLM sorts thinking before calls
    is_at_openai = access.provider == "azure" or (access.provider == "openai" and not address)
    has_responses = "/v1/responses" in (listing.get("supported_endpoints") or ()) or listing.get("mode") == "responses"
    return RESPONSES if is_at_openai and has_responses and listing.get("supports_reasoning") else ""


def _introduce(litellm: ModuleType, access: Access) -> None:
    """For a name that it lacks, LiteLLM would not stream the Responses format, and would ask Ollama about it at every
    call, with the event loop blocked."""
    name = without_format(access.name)
    if access.provider == "ollama_chat" or (RESPONSES in access.name and not listing_of(litellm, name)):
        litellm.model_cost.setdefault(name, {"litellm_provider": name.partition("/")[0], "mode": "chat"})


def _window(facts: Facts, entry: ModelEntry, settings: Settings, *, is_fallback: bool) -> int | None:
    if entry.context_tokens:
        return entry.context_tokens
    if is_fallback and settings.context_tokens and facts.window:  # the setting was made with the first model in mind
        return min(settings.context_tokens, facts.window)
    return settings.context_tokens or facts.window


def _output_limit(facts: Facts, settings: Settings) -> int | None:
    """A limit as large as the window only says that there is none, and providers refuse to be asked for it."""
    is_own_limit = facts.output_limit and facts.output_limit < (facts.window or ASSUMED_WINDOW)
    limits = [settings.max_output_tokens, facts.output_limit if is_own_limit else None]
    return min(filter(None, limits), default=None)
