"""The steerbot command, without waiting for the platforms' rate limits."""

import sys
from dataclasses import replace

from adapters.discord.adapter import DiscordAdapter
from adapters.slack.adapter import SlackAdapter
from bot.cli.main import main

for adapter in (SlackAdapter, DiscordAdapter):
    adapter.limits = replace(adapter.limits, rates={})
sys.exit(main())
