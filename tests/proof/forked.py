"""What the fork server loads once, so that each of hundreds of starts need not import LiteLLM again."""

import asyncio
from importlib import import_module

from bot.models.litellm_loader import load_litellm

for name in ("bot.cli.commands", "bot.app.serve", "adapters.slack.adapter", "adapters.discord.adapter"):
    import_module(name)
asyncio.run(load_litellm())
