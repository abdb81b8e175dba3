"""What `steerbot doctor` finds out about each model in use, by making the kinds of request that a run makes."""

from collections.abc import Mapping, Sequence

from bot.app.configuration import Configuration
from bot.app.toolset import open_tools
from bot.chat.platform import Check
from bot.cli.checks import guarded
from bot.config.file import Channel, Config
from bot.config.settings import Settings
from bot.core.errors import SteerbotError
from bot.models.base import Json
from bot.models.checks import Rehearsal, rehearse
from bot.models.choice import PROVIDER_KEYS
from bot.models.client import LiteLLMModel
from bot.models.endpoint import Endpoint
from bot.run.system_prompt import CHAT_OPENING, system_prompt
from bot.run.toolbox import tool_schemas

_SMALL_WINDOW = 16_000


async def check_models(settings: Settings, config: Config, env: Mapping[str, str]) -> list[Check]:
    configuration = Configuration(settings, config, env)
    channels = [configuration.channel(id) for id in ("", *config.channels)]
    if not any(channel.agent or channel.model for channel in channels):
        return [Check("Model", "none is set", f"Set STEERBOT_MODEL, or one of {', '.join(PROVIDER_KEYS)}.")]
    endpoints = {}
    for channel in channels:
        if channel.model and not channel.agent:
            for endpoint in LiteLLMModel(channel.model, settings, channel).endpoints:
                endpoints[endpoint.name, channel.fingerprint] = endpoint
    if not endpoints:
        return [Check("Model", "none needed, since an external agent does the work")]
    try:
        async with open_tools(configuration) as list_tools:
            tools = tool_schemas(await list_tools(Channel()))
    except SteerbotError as error:
        return [Check("Tools", "cannot be loaded", str(error))]
    checks = []
    for endpoint in endpoints.values():  # a local model may need minutes to load, and to read a run's instructions
        checks += await guarded("Model", _check(endpoint, tools, settings), seconds=2 * settings.model_timeout)
    return checks


async def _check(endpoint: Endpoint, tools: Sequence[Json], settings: Settings) -> list[Check]:
    system = system_prompt(opening=CHAT_OPENING, workspace="", instructions="", project_notes="", channel_notes=())
    rehearsal = await rehearse(endpoint, system.text, tools)
    lines = [
        f"{endpoint.name} answers, streams, and takes a steer after a tool's result",
        _window(rehearsal),
        _price(rehearsal, endpoint.name, settings),
        _abilities(rehearsal),
    ]
    cannot_call = rehearsal.route.calls_tools is False and not rehearsal.called_a_tool
    return [Check("Model", "\n".join(lines), "Choose a model that can call tools." if cannot_call else "")]


def _window(rehearsal: Rehearsal) -> str:
    route = rehearsal.route
    line = f"Window: {route.window:,} tokens"
    if route.is_window_assumed:
        line += ", assumed since nobody says; set STEERBOT_CONTEXT_TOKENS to the real one"
    elif route.window < _SMALL_WINDOW:
        line += f", of which instructions and tools take much; give it {_SMALL_WINDOW:,} or more"
    return line + (f". Replies: up to {route.output_limit:,}." if route.output_limit else ".")


def _price(rehearsal: Rehearsal, name: str, settings: Settings) -> str:
    if price := rehearsal.route.price:
        cached = "" if price.cached_input is None else f", ${price.cached_input:g} cached"
        return f"Price: ${price.input:g} in{cached} and ${price.output:g} out, for a million tokens."
    if rehearsal.is_priced:
        return "Price: the provider reports each request's cost."
    limits = {"a run": settings.max_run_tokens, "a day": settings.max_daily_tokens}
    bounds = " and ".join(f"{limit:,.0f} tokens {span}" for span, limit in limits.items() if limit)
    bound = f"it is bound to {bounds}" if bounds else "no limit on cost or tokens binds it"
    return f'Price: unknown, so {bound}. Give it one under [defaults.models."{name}"].'


def _abilities(rehearsal: Rehearsal) -> str:
    abilities = [
        "called a tool when asked" if rehearsal.called_a_tool else "did not call a tool when asked",
        "sees images" if rehearsal.route.sees_images else "gets no images",
    ]
    if rehearsal.is_plain:
        abilities.append("refuses to cache or to show its reasoning")
    return f"Abilities: {'; '.join(abilities)}."
