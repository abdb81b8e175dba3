"""A thread's clone of the project, and the way back to its remote."""

import asyncio
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bot.concurrency import uninterrupted
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.process import call

CLONE_TIMEOUT = 1800
TOKEN_NAMES = ("GIT_TOKEN", "GH_TOKEN", "GITHUB_TOKEN", "GITLAB_TOKEN")
_LOGIN = re.compile(r"(https?://)[^/\s]*@", re.IGNORECASE)


def local_path(project: str) -> Path | None:
    if project.startswith("file://"):
        return Path(unquote(urlsplit(project).path)).resolve()
    return Path(project).expanduser().resolve() if project and ":" not in project.partition("/")[0] else None


def credentials(spec: WorkspaceSpec) -> dict[str, str]:
    """The listed credentials, and git settings that offer a token among them to the project's host alone."""
    token = next((name for name in TOKEN_NAMES if name in spec.credentials), None)
    origin = re.match(r"https?://[^/]+", _without_login(spec.project))
    if not (token and origin):
        return dict(spec.credentials)
    helper = f'!f() {{ printf "username=%s\\npassword=%s\\n" "${{GIT_USERNAME:-x-access-token}}" "${token}"; }}; f'
    # The empty helper comes first and drops all others, which git would ask to store the token.
    key = f"credential.{origin[0]}.helper"
    settings = {"COUNT": "2", "KEY_0": key, "VALUE_0": "", "KEY_1": key, "VALUE_1": helper}
    return {**spec.credentials, **{f"GIT_CONFIG_{name}": value for name, value in settings.items()}}


async def clone(spec: WorkspaceSpec, root: Path, branch: str) -> None:
    """Make `root` appear whole. Git runs on the host only here, before any command has touched the clone."""
    draft, source = root.with_name("cloning"), str(local_path(spec.project) or spec.project)
    env = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    env |= {**credentials(spec), "GIT_TERMINAL_PROMPT": "0"}
    settings = (f"user.name={spec.git_name}", f"user.email={spec.git_email}", "push.autoSetupRemote=true")
    # --no-local copies what a fetch would: no hard links, and no stashes or other unreachable objects.
    options = ("--quiet", "--no-local", "--template=", "--origin=origin", *(f"--config={pair}" for pair in settings))
    await uninterrupted(asyncio.to_thread(remove_tree, draft))
    for arguments in (
        ("clone", *options, "--", source, str(draft)),
        ("-C", str(draft), "remote", "set-url", "origin", _without_login(source)),
        ("-C", str(draft), "checkout", "--quiet", "-b", branch),
    ):
        code, output = await call("git", *arguments, env=env, timeout=CLONE_TIMEOUT)
        if code:
            advice = "Check the project's path or URL, and that the bot's user can clone it."
            raise WorkspaceError(_without_login(f"Cannot clone {source}: {output[-1000:]}\n{advice}"))
    for name in ("hooks", "info"):
        (draft / ".git" / name).mkdir(exist_ok=True)
    draft.rename(root)


def _without_login(text: str) -> str:
    return _LOGIN.sub(r"\1", text)
