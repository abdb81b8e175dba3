"""The operator's set-up command. It may use credentials, and may not leave one where a thread could read it."""

import mmap
from collections.abc import Mapping

from bot.workspace import cuts
from bot.workspace.areas import Areas
from bot.workspace.base import WorkspaceError
from bot.workspace.folder import open_regular, printable, size_of
from bot.workspace.halting import Check, haltable
from bot.workspace.launcher import Launcher
from bot.workspace.project import with_git_login
from bot.workspace.rights import Rights

TIMEOUT = 1800
MAX_ERROR_CHARS = 1500
_MIN_SECRET_CHARS = 8  # a shorter value would be found by chance


async def run_setup(launcher: Launcher) -> None:
    spec = launcher.spec
    # In a person's own folder, an agent may already have changed what the command runs.
    credentials = {} if spec.in_place else spec.setup_credentials
    rights = Rights(
        network=True,
        gateway=None if spec.in_place else spec.setup_gateway,
        env=with_git_login(spec.project, credentials),
    )
    result = await launcher.run(spec.setup, TIMEOUT, rights)
    if result.exit_code:
        how = "ran out of time" if result.timed_out else f"failed with exit code {result.exit_code}"
        last_words = cuts.tail(result.output, MAX_ERROR_CHARS, launcher.mask)
        raise WorkspaceError(f"The set-up command {how}. Correct it and ask again.\n{last_words}")
    if credentials:
        await haltable(lambda check: _refuse_leaks(Areas.of(launcher.layout), credentials, check))


def _refuse_leaks(areas: Areas, credentials: Mapping[str, str], check: Check) -> None:
    secrets = {name: value.encode() for name, value in credentials.items() if len(value) >= _MIN_SECRET_CHARS}
    secrets.pop("GIT_USERNAME", None)
    for prefix, folder in areas.by_prefix().items():
        for path, parent, entry in folder.walk(".", skip=lambda *_: False):
            check()
            if entry.is_file(follow_symlinks=False) and (name := _find(secrets, entry.name, parent)):
                raise WorkspaceError(
                    f"The set-up command left {name} in {printable(prefix + path)}, where the agent could read it. "
                    "Have the command remove that file, or refer to the variable there."
                )


def _find(secrets: Mapping[str, bytes], name: str, parent: int) -> str:
    with open_regular(name, parent) as file:
        if not size_of(file):  # it could not be mapped
            return ""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return next((variable for variable, value in secrets.items() if content.find(value) >= 0), "")
