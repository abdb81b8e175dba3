"""What `steerbot doctor` finds out about each model in use."""

from collections.abc import Mapping

from bot.chat.platform import Check
from bot.cli.checks import guarded
from bot.config.file import Config
from bot.config.settings import Settings
from bot.models.choice import PROVIDER_KEYS, default_model
from bot.models.client import LiteLLMModel


async def check_models(settings: Settings, config: Config, env: Mapping[str, str]) -> list[Check]:
    """Asks each model in use for one token."""

    async def probe(name: str) -> list[Check]:
        if not name:
            return [Check("Model", "none is set", f"Set STEERBOT_MODEL, or one of {', '.join(PROVIDER_KEYS)}.")]
        await LiteLLMModel(name, settings).check(probe=True)
        return [Check("Model", f"{name} answers")]

    channels = [config.channel(key, settings) for key in ("", *config.channels)]
    names = dict.fromkeys(channel.model or default_model(env) for channel in channels if not channel.agent)
    if any(channel.agent or channel.model for channel in channels):
        names.pop("", None)  # it is enough that some channels have one
    checks = [check for name in names for check in await guarded("Model", probe(name))]
    return checks or [Check("Model", "none needed, since an external agent does the work")]
