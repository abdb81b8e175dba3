"""`steerbot setup`. Each step is saved once it is checked, so leaving early or giving a wrong token loses nothing."""

import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from getpass import getpass
from pathlib import Path
from typing import TypeAlias

from bot.chat.platform import Check, Platform, installed_platforms
from bot.cli.checks import report
from bot.cli.doctor import check_platform
from bot.cli.git_ignore import keep_out_of_git
from bot.cli.live import live
from bot.cli.model_checks import check_models
from bot.config.env_file import env_values, with_values
from bot.config.file import Config
from bot.config.secrets import Masker, names_a_secret
from bot.config.settings import env_entries, load_settings, read_env
from bot.core.errors import SetupError
from bot.models.choice import PROVIDER_KEYS, default_model

_ALLOWED = "STEERBOT_ALLOWED_USERS"
_OWN_SERVER_QUESTIONS = {
    "STEERBOT_MODEL": "a LiteLLM name, such as ollama_chat/qwen3",
    "STEERBOT_API_BASE": "the server's URL, unless it is the provider's own",
    "STEERBOT_API_KEY": "if the server needs one",
}

_Checker: TypeAlias = Callable[[Mapping[str, str]], Awaitable[list[Check]]]


async def setup(env_path: Path) -> int:
    try:
        guide = _Guide(env_path)
        platforms = installed_platforms().values()
        for platform in platforms:
            await guide.set_up_platform(platform)
        in_use = [platform for platform in platforms if platform.configured(guide.env)]
        if in_use:
            guide.ask_who_is_allowed(in_use)
        await guide.choose_model()
    except (KeyboardInterrupt, EOFError) as error:
        print(f"\nStopped. Finished steps are in {env_path}; run {_own_command()} setup again for the rest.")
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    except SetupError as error:
        print(error, file=sys.stderr)
        return 1
    if not guide.complete:
        print(f"\nNot finished: {_own_command()} doctor shows what is left.")
        return 1
    print(f"\nDone. Start with: {_own_command()}")
    return await _offer_live_check(guide.env) if in_use else 0


def _own_command() -> str:
    """What to type for it. After `make run`, it is in a virtual environment that is not on the PATH."""
    installed = Path(sys.executable).with_name("steerbot")
    if shutil.which("steerbot") or not installed.exists():
        return "steerbot"
    return shlex.quote(str(installed))


async def _offer_live_check(env: Mapping[str, str]) -> int:
    print("\nFirst, a check can try everything that the bot does in one new thread, in a channel that the bot is in.")
    try:
        if channel := _ask("The channel, as slack:ID or discord:ID (Enter skips this)"):
            return await live(channel, env)
    except (KeyboardInterrupt, EOFError):
        print()
    except SetupError as error:
        print(error, file=sys.stderr)
    print(f"To run that check later: {_own_command()} doctor --live CHANNEL")
    return 0


class _Guide:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.env = read_env(path)
        self.complete = True

    async def set_up_platform(self, platform: Platform) -> None:
        again = " again" if platform.configured(self.env) else ""
        if _choose(f"\nSet up {platform.title}{again}?", "no", "yes") == "yes":
            print(platform.create_app_help())
            await self._collect(platform.tokens, partial(_check_tokens, platform))

    def ask_who_is_allowed(self, platforms: list[Platform]) -> None:
        print("\nWho may use the bot? Give ids of people, roles or groups, or * for every full member.")
        for platform in platforms:
            print(f"{platform.title}: {platform.user_id_help}")
        allowed = self.env.get(_ALLOWED, "")
        question = f"Ids to add to {allowed}" if allowed else "Ids, separated by commas"
        while answer := _ask(question):
            try:
                ids = load_settings({_ALLOWED: f"{allowed},{answer}"}).allowed_users
            except SetupError as error:
                print(error)
            else:
                self._save({_ALLOWED: ",".join(dict.fromkeys(ids))})
                break
        if not self.env.get(_ALLOWED):
            print(f"Nobody is allowed yet. Mention the bot, and it tells you the id to put in {_ALLOWED}.")

    async def choose_model(self) -> None:
        if self.env.get("STEERBOT_MODEL") or self.env.get("STEERBOT_AGENT") or default_model(self.env):
            return
        keys = {key.removesuffix("_API_KEY").lower(): key for key in PROVIDER_KEYS}
        provider = _choose("\nWhich model provider?", "none", *keys, "other")
        if provider in keys:
            await self._collect({keys[provider]: "from the provider's console"}, _check_model)
        elif provider == "other":
            await self._collect(_OWN_SERVER_QUESTIONS, _check_model)
        else:
            print("No model is set, so runs cannot start yet.")

    async def _collect(self, questions: Mapping[str, str], check: _Checker) -> None:
        """Asks for settings until they pass `check` or the person gives up. `questions` says where to find each."""
        values: dict[str, str] = {}
        while True:
            values |= _ask_for_settings(questions, known=self.env | values)
            env = self.env | values
            checks = await check(env)
            if report(checks, Masker(env)):
                break
            # Some tokens are shown only once, and the fix for what else failed may take a while.
            partly_right = any(not each.fix for each in checks)
            replaces_nothing = not any(name in self.env for name in values)
            if partly_right and replaces_nothing:
                self._save(values)
            choice = _choose("Try again, save these values and go on, or skip this step?", "again", "save", "skip")
            if choice == "again":
                continue
            self.complete = False
            if choice == "skip":
                return
            break
        if values:
            self._save(values)

    def _save(self, values: Mapping[str, str]) -> None:
        in_file = env_values(env_entries(self.path))
        write_env(self.path, values)
        print(f"Saved {', '.join(values)} in {self.path}.")
        for name, value in values.items():
            comes_from_environment = name in self.env and self.env[name] != in_file.get(name)
            if comes_from_environment and self.env[name] != value:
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
    text = with_values(env_entries(path), values)
    target = path.resolve()  # so that a link stays a link
    try:
        keep_out_of_git(target)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "env")
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Run steerbot setup in another folder.") from None


def _ask_for_settings(questions: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    values = {}
    for name, where in questions.items():
        print(f"{name}: {where}")
        question = "Value (Enter keeps the last one)" if name in known else "Value"
        answer = _ask(question, hidden=names_a_secret(name))
        value = answer.removeprefix(f"{name}=").strip("\"'` ")  # people paste a whole line, or a quoted value
        if value:
            values[name] = value
    return values


def _choose(question: str, default: str, *others: str) -> str:
    choices = "/".join([default.upper(), *others])
    while answer := _ask(f"{question} [{choices}]").lower():
        matches = [choice for choice in (default, *others) if choice.startswith(answer)]
        if len(matches) == 1:
            return matches[0]
        print("Type one of the words in brackets.")
    return default


def _ask(question: str, hidden: bool = False) -> str:
    """Blocks the event loop, since nothing else runs during set-up."""
    read = getpass if hidden and sys.stdin.isatty() else input
    # asyncio's handler would leave Ctrl-C waiting for Enter.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = read(f"{question}: ")
    finally:
        signal.signal(signal.SIGINT, handler)
    if not sys.stdin.isatty():  # no Enter was echoed
        print()
    return "".join(filter(str.isprintable, answer)).strip()
