"""A thread's clone of the project, and the way back to its remote."""

import asyncio
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bot.concurrency import uninterrupted
from bot.core.masking import Mask
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.process import call

CLONE_TIMEOUT = 1800
MAX_ERROR_CHARS = 1000
TOKEN_NAMES = ("GIT_TOKEN", "GH_TOKEN", "GITHUB_TOKEN", "GITLAB_TOKEN")
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # they would lead git to another repository
_LOGIN = re.compile(r"(https?://)[^/\s]*@", re.IGNORECASE)


def local_path(project: str) -> Path | None:
    """None if the project is on another host, or there is none."""
    if project.startswith("file://"):
        return Path(unquote(urlsplit(project).path)).resolve()
    names_a_host = ":" in project.partition("/")[0]
    if names_a_host or not project:
        return None
    return Path(project).expanduser().resolve()


def credentials(spec: WorkspaceSpec) -> dict[str, str]:
    """The listed credentials, and git settings that offer a token among them to the project's host alone."""
    token = next((name for name in TOKEN_NAMES if name in spec.credentials), None)
    origin = re.match(r"https?://[^/]+", _without_login(spec.project))
    if not (token and origin):
        return dict(spec.credentials)
    helper = f'!f() {{ printf "username=%s\\npassword=%s\\n" "${{GIT_USERNAME:-x-access-token}}" "${token}"; }}; f'
    key = f"credential.{origin[0]}.helper"
    return {
        **spec.credentials,
        "GIT_CONFIG_COUNT": "2",
        # The empty helper comes first and drops all others, which git would ask to store the token.
        "GIT_CONFIG_KEY_0": key,
        "GIT_CONFIG_VALUE_0": "",
        "GIT_CONFIG_KEY_1": key,
        "GIT_CONFIG_VALUE_1": helper,
    }


async def clone(spec: WorkspaceSpec, root: Path, *, branch: str, mask: Mask) -> None:
    """Make `root` appear whole. Git runs on the host only here, before any command has touched the clone."""
    draft = root.with_name("cloning")
    source = str(local_path(spec.project) or spec.project)
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    env |= credentials(spec)
    env["GIT_TERMINAL_PROMPT"] = "0"

    async def git(*arguments: str) -> None:
        code, output = await call("git", *arguments, env=env, timeout=CLONE_TIMEOUT, mask=mask)
        if code:
            # Both come before the cut, after which neither would recognise what it looks for.
            cause = mask(_without_login(output))[-MAX_ERROR_CHARS:]
            advice = "Check the project's path or URL, and that the bot's user can clone it."
            raise WorkspaceError(f"Cannot clone {_without_login(source)}: {cause}\n{advice}")

    options = (
        "--quiet",
        "--no-local",  # copies what a fetch would: no hard links, and no stashes or other unreachable objects
        "--template=",
        "--origin=origin",
        f"--config=user.name={spec.git_name}",
        f"--config=user.email={spec.git_email}",
        "--config=push.autoSetupRemote=true",
    )
    await uninterrupted(asyncio.to_thread(remove_tree, draft))
    await git("clone", *options, "--", source, str(draft))
    await git("-C", str(draft), "remote", "set-url", "origin", _without_login(source))
    await git("-C", str(draft), "checkout", "--quiet", "-b", branch)
    await uninterrupted(asyncio.to_thread(_put_in_place, draft, root))


def _put_in_place(draft: Path, root: Path) -> None:
    for name in ("hooks", "info"):  # the empty template made neither, and tools expect both
        (draft / ".git" / name).mkdir(exist_ok=True)
    draft.rename(root)


def _without_login(text: str) -> str:
    return _LOGIN.sub(r"\1", text)
