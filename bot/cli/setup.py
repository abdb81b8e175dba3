"""`steerbot setup`: each step is saved once it is checked, so leaving early or a wrong token costs nothing saved."""

import os
import re
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from getpass import getpass
from pathlib import Path

from bot.chat.platform import Check, Platform, installed_platforms
from bot.cli.doctor import check_models, check_platform, report
from bot.config.file import Config
from bot.config.secrets import Masker, names_a_secret
from bot.config.settings import env_entries, load_settings, read_env
from bot.core.errors import SetupError
from bot.models.choice import PROVIDER_KEYS, default_model

_ALLOWED = "STEERBOT_ALLOWED_USERS"


async def setup(env_path: Path) -> int:
    try:
        guide = _Guide(env_path)
        platforms = installed_platforms().values()
        for platform in platforms:
            await guide.platform(platform)
        if in_use := [platform for platform in platforms if platform.configured(guide.env)]:
            guide.allowed(in_use)
        await guide.model()
    except (KeyboardInterrupt, EOFError) as error:
        print(f"\nStopped. Finished steps are in {env_path}; run steerbot setup again for the rest.")
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    except SetupError as error:
        print(error, file=sys.stderr)
        return 1
    print("\nDone. Start with: steerbot" if guide.complete else "\nNot finished: steerbot doctor shows what is left.")
    return 0 if guide.complete else 1


class _Guide:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.env = read_env(path)
        self.complete = True

    async def platform(self, platform: Platform) -> None:
        again = " again" if platform.configured(self.env) else ""
        if _choose(f"\nSet up {platform.title}{again}?", "no", "yes") == "yes":
            print(platform.create_app_help())
            await self._collect(platform.tokens, partial(_check_tokens, platform))

    def allowed(self, platforms: list[Platform]) -> None:
        print("\nWho may use the bot? Give ids of people, roles or groups, or * for every full member.")
        for platform in platforms:
            print(f"{platform.title}: {platform.user_id_help}")
        now = self.env.get(_ALLOWED, "")
        while answer := _ask(f"Ids to add to {now}" if now else "Ids, separated by commas"):
            try:
                ids = load_settings({_ALLOWED: f"{now},{answer}"}).allowed_users
            except SetupError as error:
                print(error)
            else:
                self._save({_ALLOWED: ",".join(dict.fromkeys(ids))})
                break
        if not self.env.get(_ALLOWED):
            print(f"Nobody is allowed yet. Mention the bot, and it tells you the id to put in {_ALLOWED}.")

    async def model(self) -> None:
        if self.env.get("STEERBOT_MODEL") or self.env.get("STEERBOT_AGENT") or default_model(self.env):
            return
        keys = {key.removesuffix("_API_KEY").lower(): key for key in PROVIDER_KEYS}
        provider = _choose("\nWhich model provider?", "none", *keys, "other")
        if provider in keys:
            await self._collect({keys[provider]: "from the provider's console"}, _check_model)
        elif provider == "other":
            questions = {
                "STEERBOT_MODEL": "a LiteLLM name, such as ollama_chat/qwen3",
                "STEERBOT_API_BASE": "the server's URL, unless it is the provider's own",
                "STEERBOT_API_KEY": "if the server needs one",
            }
            await self._collect(questions, _check_model)
        else:
            print("No model is set, so runs cannot start yet.")

    async def _collect(
        self, questions: Mapping[str, str], check: Callable[[Mapping[str, str]], Awaitable[list[Check]]]
    ) -> None:
        values: dict[str, str] = {}
        while True:
            for name, where in questions.items():
                print(f"{name}: {where}")
                keeps = " (Enter keeps the last one)" if name in self.env | values else ""
                answer = _ask(f"Value{keeps}", hidden=names_a_secret(name))
                if answer := answer.removeprefix(f"{name}=").strip("\"'` "):
                    values[name] = answer
            checks = await check(self.env | values)
            if report(checks, Masker(self.env | values)):
                break
            # Some tokens are shown only once, and the fix for what else failed may take a while.
            if any(not each.fix for each in checks) and not any(name in self.env for name in values):
                self._save(values)
            choice = _choose("Try again, save these values and go on, or skip this step?", "again", "save", "skip")
            if choice != "again":
                self.complete = False
                values = values if choice == "save" else {}
                break
        if values:
            self._save(values)

    def _save(self, values: Mapping[str, str]) -> None:
        before = {
            entry.key.upper(): entry.value.strip() for entry in env_entries(self.path) if entry.key and entry.value
        }
        write_env(self.path, values)
        print(f"Saved {', '.join(values)} in {self.path}.")
        for name, value in values.items():
            if self.env.get(name) not in (None, value, before.get(name)):
                print(f"{name} is also set in your environment, which wins over the file. Unset it there.")
        self.env |= values


async def _check_tokens(platform: Platform, env: Mapping[str, str]) -> list[Check]:
    if not platform.configured(env):
        return [Check(platform.title, "no token was given", "Paste it; nothing shows as you do.")]
    return await check_platform(platform, env)


async def _check_model(env: Mapping[str, str]) -> list[Check]:
    try:
        settings = load_settings(env)
    except SetupError as error:
        return [Check("Settings", "not valid", str(error))]
    os.environ.update({key: env[key] for key in PROVIDER_KEYS if key in env})  # where LiteLLM looks
    return await check_models(settings, Config(), env)


def write_env(path: Path, values: Mapping[str, str]) -> None:
    """Sets `values` and keeps every other line. The file is replaced whole, and only its owner can read it."""
    lines = {name: f"{name}={_quoted(value)}\n" for name, value in values.items()}
    parts, written = [], set()
    for entry in env_entries(path):
        text, name = entry.original.string, (entry.key or "").upper()
        parts.append(text.removesuffix(text.lstrip()) + lines[name] if name in lines else text)
        written.add(name)
    kept = "".join(parts)
    if kept and not kept.endswith("\n"):
        kept += "\n"
    target = path.resolve()  # a link stays a link
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "env")
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                file.write((kept + "".join(lines[name] for name in lines if name not in written)).encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Run steerbot setup in another folder.") from None


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w.,:/+=*@-]*", value):
        return value
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _choose(question: str, default: str, *others: str) -> str:
    while answer := _ask(f"{question} [{default.upper()}/{'/'.join(others)}]").lower():
        if len(matches := [choice for choice in (default, *others) if choice.startswith(answer)]) == 1:
            return matches[0]
        print("Type one of the words in brackets.")
    return default


def _ask(question: str, hidden: bool = False) -> str:
    """Blocks, since nothing else runs during set-up. asyncio's handler would leave Ctrl-C waiting for Enter."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = (getpass if hidden and sys.stdin.isatty() else input)(f"{question}: ")
    finally:
        signal.signal(signal.SIGINT, handler)
    if not sys.stdin.isatty():
        print()
    return "".join(filter(str.isprintable, answer)).strip()
