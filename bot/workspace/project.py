"""Where a project is, and how git is run on it: on the host, only in folders that no command has touched."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bot.core.masking import Mask
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.gateway import Gateway, GitLogin
from bot.workspace.process import call
from bot.workspace.reserve import kill_before_reserve

CLONE_TIMEOUT = 1800
MAX_ERROR_CHARS = 1000
MAX_GIT_KIB = 2**21  # of memory
TOKEN_NAMES = ("GIT_TOKEN", "GH_TOKEN", "GITHUB_TOKEN", "GITLAB_TOKEN")
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # they would lead git to another repository
_LOGIN = re.compile(r"(https?://)[^/\s]*@", re.IGNORECASE)
_ORIGIN = re.compile(r"https?://[^/]+", re.IGNORECASE)

Setting = tuple[str, str]


class GitError(WorkspaceError):
    """Its text is what git said."""


def local_path(project: str) -> Path | None:
    """None if the project is on another host, or there is none."""
    if project.startswith("file://"):
        return Path(unquote(urlsplit(project).path)).resolve()
    names_a_host = ":" in project.partition("/")[0]
    if names_a_host or not project:
        return None
    return Path(project).expanduser().resolve()


def public_url(project: str) -> str:
    """As a clone's `origin` has it."""
    return str(local_path(project) or _without_login(project))


def web_host(project: str) -> tuple[str, int] | None:
    """Its name and port, if the project is reached over HTTP."""
    url = urlsplit(project) if _ORIGIN.match(project) else None
    return (url.hostname or "", url.port or (443 if url.scheme == "https" else 80)) if url else None


def is_served_by(project: str, gateway: Gateway | None) -> bool:
    host = web_host(project)
    return bool(host and gateway and gateway.serves(*host))


def with_git_login(project: str, credentials: Mapping[str, str]) -> dict[str, str]:
    """The credentials, and git settings that offer a token among them to the project's host alone."""
    return {**credentials, **_as_variables(_token_settings(project, credentials))}


def host_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


class HostGit:
    def __init__(self, spec: WorkspaceSpec, mask: Mask) -> None:
        self.url = public_url(spec.project)
        self._mask = mask
        settings = [*_token_settings(spec.project, spec.credentials), ("core.logAllRefUpdates", "false")]
        tokens = {f"STEERBOT_LOGIN_{number}": login for number, login in enumerate(spec.logins)}
        for variable, login in tokens.items():
            settings += _login_settings(login, variable)
        # So the login reaches submodules on the same host too, and is written nowhere.
        if (origin := _ORIGIN.match(spec.project)) and _LOGIN.match(spec.project):
            settings.append((f"url.{origin[0]}/.insteadOf", f"{_without_login(origin[0])}/"))
        if local_path(spec.project):
            settings.append(("protocol.file.allow", "always"))  # for its submodules
        self._env = {
            **host_environment(),
            **spec.credentials,
            **{name: f"username={login.username}\npassword={login.token}" for name, login in tokens.items()},
            **_as_variables(settings),
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_DEFAULT_REF_FORMAT": "files",  # a thread's branch is made by writing one
            "GIT_LFS_SKIP_SMUDGE": "1",  # large files are fetched together, afterwards
        }
        if any(login.ca_file for login in spec.logins) and (own := self._env.pop("GIT_SSL_CAINFO", "")):
            self._env |= _as_variables([("http.sslCAInfo", own), *settings])  # as a variable, it would beat ours

    async def __call__(self, folder: Path, *arguments: str, timeout: float = CLONE_TIMEOUT) -> str:
        return await self._call(folder, ("git", "-C", str(folder), *arguments), timeout)

    async def bounded(
        self,
        folder: Path,
        *arguments: str,
        input: str = os.devnull,
        output: str = os.devnull,
        limit: int,
        timeout: float,
    ) -> None:
        """For what a command has made. `input` and `output` are files in `folder`, and none may pass `limit` bytes."""
        script = f'cd "$0" && ulimit -f {limit // 512} && ulimit -d {MAX_GIT_KIB} && exec git "$@" <{input} >{output}'
        await self._call(folder, ("/bin/sh", "-c", script, str(folder), "--git-dir=.", *arguments), timeout)

    async def _call(self, folder: Path, argv: Sequence[str], timeout: float) -> str:
        watch = partial(kill_before_reserve, folder)
        code, output = await call(*argv, env=self._env, timeout=timeout, mask=self._mask, watch=watch)
        if code:
            # Both come before the cut, after which neither would recognise what it looks for.
            raise GitError(self._mask(_without_login(output))[-MAX_ERROR_CHARS:])
        return output


def _token_settings(project: str, credentials: Mapping[str, str]) -> list[Setting]:
    token = next((name for name in TOKEN_NAMES if name in credentials), None)
    origin = _ORIGIN.match(_without_login(project))
    if not (token and origin):
        return []
    helper = f'!f() {{ printf "username=%s\\npassword=%s\\n" "${{GIT_USERNAME:-x-access-token}}" "${token}"; }}; f'
    key = f"credential.{origin[0]}.helper"
    # The empty helper comes first and drops all others, which git would ask to store the token.
    return [(key, ""), (key, helper)]


def _login_settings(login: GitLogin, variable: str) -> list[Setting]:
    settings = [(f"http.{login.url}.extraHeader", f"{name}: {value}") for name, value in login.headers]
    if settings:  # git would take them along to another host
        settings.append((f"http.{login.url}.followRedirects", "false"))
    if login.ca_file:
        settings.append((f"http.{login.url}.sslCAInfo", str(login.ca_file.absolute())))
    if login.token:
        key = f"credential.{login.url}.helper"
        settings += [(key, ""), (key, f'!f() {{ printf "%s\\n" "${variable}"; }}; f')]
    return settings


def _as_variables(settings: Sequence[Setting]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))} if settings else {}
    for number, (key, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _without_login(text: str) -> str:
    return _LOGIN.sub(r"\1", text)
