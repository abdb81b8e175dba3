"""Chooses the sandbox by running a command in it, since one that is installed may still be forbidden to work."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.core.masking import Mask
from bot.workspace import cuts, remedies
from bot.workspace.base import WorkspaceError
from bot.workspace.bubblewrap import Bubblewrap
from bot.workspace.container import Container
from bot.workspace.folder import scratch_folder
from bot.workspace.halting import entered_in_thread
from bot.workspace.output import Output
from bot.workspace.process import CAPTURED, MAX_CALL_OUTPUT_BYTES, collect
from bot.workspace.sandbox import Execution, Mount, Sandbox, Unconfined

PROBE_TIMEOUT = 30
MAX_ERROR_CHARS = 300
PROGRAMS = {"bubblewrap": "bwrap", "podman": "podman", "docker": "docker"}  # best first
_TRIAL = """true > /workspace/written
"$0" -I -S -c 'import ctypes, sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null && true > /workspace/python
exit 0"""


class _Unusable(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.remedy = remedy


async def choose_sandbox(settings: Settings, mask: Mask) -> Sandbox:
    faults: dict[str, _Unusable] = {}
    for name in PROGRAMS:
        if settings.sandbox not in ("auto", name):
            continue
        try:
            return await _working_sandbox(name, settings, mask)
        except _Unusable as error:
            faults[name] = error
    reason = "".join(f"\n{name}: {error}" for name, error in faults.items())
    if settings.sandbox not in ("auto", "none"):
        raise SetupError(f"STEERBOT_SANDBOX names a sandbox that does not work.{reason}")
    sandbox = await asyncio.to_thread(Unconfined, settings)
    sandbox.finding = f"No sandbox, so every shell command needs approval.{reason or ' STEERBOT_SANDBOX is none.'}"
    sandbox.remedy = next((error.remedy for name, error in faults.items() if shutil.which(PROGRAMS[name])), "")
    return sandbox


async def _working_sandbox(name: str, settings: Settings, mask: Mask) -> Sandbox:
    if not shutil.which(PROGRAMS[name]):
        raise _Unusable("it is not installed", remedies.for_missing(name))
    if name == "bubblewrap":
        return await _working_bubblewrap(settings, mask)
    return await _working_container(name, settings, mask)


async def _working_bubblewrap(settings: Settings, mask: Mask) -> Sandbox:
    sandbox = await asyncio.to_thread(Bubblewrap, settings)
    sandbox.finding = "Commands run in bubblewrap."
    try:
        if await _can_write(sandbox, mask):
            return sandbox
        cause = "it cannot write to a mounted folder"
    except WorkspaceError as error:
        cause = str(error)
    raise _Unusable(cause, await asyncio.to_thread(remedies.for_bubblewrap))


async def _working_container(engine: str, settings: Settings, mask: Mask) -> Sandbox:
    # Files must belong to the bot's user, which under Podman and rootless Docker is the container's root.
    users = ["0:0"] if engine == "podman" else [f"{os.getuid()}:{os.getgid()}", "0:0"]
    for user in dict.fromkeys(users):
        sandbox = Container(settings, engine=engine, user=user, mask=mask)
        sandbox.finding = f"Commands run in {engine}, in the image {sandbox.image}."
        try:
            if await _can_write(sandbox, mask):
                return sandbox
        except WorkspaceError as error:
            remedy = await asyncio.to_thread(remedies.for_container, engine, sandbox.image, str(error))
            raise _Unusable(str(error), remedy) from None
    raise _Unusable("it cannot write the bot's files", remedies.for_mount(engine, settings.data_dir))


async def _can_write(sandbox: Sandbox, mask: Mask) -> bool:
    """Whether a command can make a file that belongs to the bot. Raises if it cannot even run."""
    async with entered_in_thread(_trial_folder(sandbox.settings.data_dir.expanduser())) as folder:
        trial = Execution(
            workspace_name="steerbot-probe",
            argv=["/bin/sh", "-c", _TRIAL, sandbox.python],
            cwd="/",
            env={"HOME": "/"},
            mounts=[*sandbox.host_mounts, Mount(folder, writable=True, target="/workspace")],
        )
        output = Output(MAX_CALL_OUTPUT_BYTES)
        try:
            async with asyncio.timeout(PROBE_TIMEOUT), sandbox.start(trial, CAPTURED) as child:
                await collect(child, output)
        except TimeoutError:
            raise WorkspaceError("it does not answer") from None
        except WorkspaceError as error:
            raise WorkspaceError(_one_line(str(error))) from None
        if await child.kill():
            raise WorkspaceError(_one_line(cuts.tail(await output.rest(mask), MAX_ERROR_CHARS, mask)))
        sandbox.can_share = await asyncio.to_thread((folder / "python").exists)
        return await asyncio.to_thread(_is_ours, folder / "written")


@contextmanager
def _trial_folder(data_dir: Path) -> Iterator[Path]:
    """Where workspaces will be, unless that is missing or full, which is no fault of the sandbox."""
    is_usable = os.access(data_dir, os.W_OK) and shutil.disk_usage(data_dir).free > 2**20
    with scratch_folder(data_dir.resolve() if is_usable else Path(tempfile.gettempdir())) as folder:
        yield folder


def _is_ours(path: Path) -> bool:
    return path.exists() and path.stat().st_uid == path.parent.stat().st_uid


def _one_line(error: str) -> str:
    return " ".join(error.split()).rstrip(".") or "it fails without a word"
