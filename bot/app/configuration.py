"""All that the operator has set, in one value: `.env`, `steerbot.toml` and the secrets in them."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from bot.acp.presets import login_secrets
from bot.chat.adapter import Adapter
from bot.chat.platform import Platform, installed_platforms
from bot.config.file import Channel, Config, config_from, config_text
from bot.config.secrets import Masker
from bot.config.settings import Settings, load_settings
from bot.core.channel_rules import ChannelRules
from bot.core.inputs import TERMINAL
from bot.core.policy import Budget, Policy
from bot.models.choice import default_model

log = logging.getLogger(__name__)
NO_MODEL = (
    "No model is set. Put a provider's key in .env, such as ANTHROPIC_API_KEY or OPENAI_API_KEY,\n"
    "or name any LiteLLM model in STEERBOT_MODEL (with STEERBOT_API_BASE for a server of your own)."
)
_SECRET_NAME = re.compile(r"\$\{secret:([^}]+)\}")


class Configuration:
    def __init__(self, settings: Settings, file: Config, env: Mapping[str, str], source: str | None = None) -> None:
        """`source` is the text of `file`, if it was read from disk and is to be kept up to date."""
        self.source = source
        self._listeners: list[Callable[[], None]] = []
        self.settings = settings
        self.file = file
        self.env = env
        model_key = [settings.api_key.get_secret_value()] if settings.api_key else []
        self.mask = Masker(env, [*model_key, *file.secrets(env), *login_secrets(settings.data_dir)])

    @classmethod
    def load(cls, env: Mapping[str, str]) -> "Configuration":
        settings = load_settings(env)
        source = config_text(settings, env)
        return cls(settings, config_from(source, settings, env), env, source)

    @contextmanager
    def on_change(self, listener: Callable[[], None]) -> Iterator[None]:
        """Within the block, it is called as soon as `file` has been replaced. It must not block."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def change_to(self, file: Config) -> None:
        self.mask.learn(self.env, file.secrets(self.env))
        self.file = file
        for listener in tuple(self._listeners):
            try:
                listener()
            except Exception:  # the others must still hear of it
                log.exception("Part of %s could not be applied.", self.settings.config)

    def channel(self, id: str) -> Channel:
        channel = self.file.channel(id, self.settings)
        return channel.model_copy(update={"model": channel.model or default_model(self.env)})

    def chat_channels(self) -> list[str]:
        """Each that has settings of its own, and "" for all the others."""
        return ["", *(id for id in self.file.channels if id.lower() != TERMINAL)]

    def agent_or_model(self, channel_id: str) -> str:
        """The name of whichever does that channel's work, or "" if neither is set."""
        channel = self.channel(channel_id)
        return channel.agent or channel.model

    def platforms(self) -> dict[str, Platform]:
        """Those that have tokens."""
        return {name: platform for name, platform in installed_platforms().items() if platform.configured(self.env)}

    def policy_for(self, adapter: Adapter) -> Policy:
        settings = self.settings
        policy = Policy(
            allowed=settings.allowed_users,
            approvers=settings.approvers,
            busy_mode=settings.busy_mode,
            max_steers=settings.max_steers,
            wait_timeout=settings.wait_timeout,
            approve_hint=adapter.limits.approve_hint,
            channels=self._channel_rules(is_trusted=adapter.trusted),
            budget=Budget(
                steps=settings.max_steps,
                seconds=settings.max_run_seconds,
                run_cost=settings.max_run_cost,
                daily_cost=settings.max_daily_cost,
                run_tokens=settings.max_run_tokens,
                daily_tokens=settings.max_daily_tokens,
            ),
        )
        return replace(policy, allowed=("*",), approvers=()) if adapter.trusted else policy

    def _channel_rules(self, *, is_trusted: bool) -> dict[str, ChannelRules]:
        """Whoever reaches a trusted adapter owns the process, so no rule about people applies there."""
        rules = {}
        for id in ("", *self.file.channels):
            channel = self.file.channel(id, self.settings)
            own = ChannelRules(
                allowed_hosts=channel.allowed_hosts, max_daily_cost=channel.max_daily_cost, protect=channel.protect
            )
            if not is_trusted:
                own = replace(
                    own, allowed_users=channel.allowed_users, approvers=channel.approvers, approvals=channel.approvals
                )
            rules[id.lower()] = own
        return rules if set(rules.values()) != {ChannelRules()} else {}

    def name_secrets(self, text: str) -> str:
        """For a command line that is to be stored and still work: each secret becomes its variable's name."""
        for name, value in sorted(self.env.items(), key=lambda variable: -len(variable[1])):
            if value in text and self.mask(value) != value:
                text = text.replace(value, f"${{secret:{name}}}")
        return text

    def fill_secrets(self, text: str) -> str:
        return _SECRET_NAME.sub(lambda match: self.env.get(match[1], ""), text)
