"""Chooses the sandbox by running a command in it, since one that is installed may still be forbidden to work."""

import asyncio
import shutil

from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.core.masking import Mask
from bot.workspace import cuts
from bot.workspace.base import WorkspaceError
from bot.workspace.bubblewrap import Bubblewrap
from bot.workspace.container import Container
from bot.workspace.process import CAPTURED, MAX_CALL_OUTPUT_BYTES, CapturedOutput
from bot.workspace.sandbox import Execution, Sandbox, Unconfined

PROBE_TIMEOUT = 30
MAX_ERROR_CHARS = 300
PROGRAMS = {"bubblewrap": "bwrap", "podman": "podman", "docker": "docker"}  # best first


async def choose_sandbox(settings: Settings, mask: Mask) -> Sandbox:
    faults = []
    for name in PROGRAMS:
        if settings.sandbox not in ("auto", name):
            continue
        try:
            return await _working_sandbox(name, settings, mask)
        except WorkspaceError as error:
            faults.append(f"{name}: {error}")
    if settings.sandbox not in ("auto", "none"):
        raise SetupError(f"STEERBOT_SANDBOX names a sandbox that does not work. {faults[0]}")
    sandbox = await asyncio.to_thread(Unconfined, settings)
    reason = " ".join(faults) or "STEERBOT_SANDBOX is none."
    sandbox.finding = f"No sandbox, so every shell command needs approval. {reason}"
    return sandbox


async def _working_sandbox(name: str, settings: Settings, mask: Mask) -> Sandbox:
    if not shutil.which(PROGRAMS[name]):
        raise WorkspaceError("it is not installed. Install it.")
    sandbox: Bubblewrap | Container
    if name == "bubblewrap":
        sandbox = await asyncio.to_thread(Bubblewrap, settings)
        sandbox.finding = "Commands run in bubblewrap."
        remedy = "Allow user namespaces, or use Podman or Docker."
    else:
        sandbox = Container(settings, engine=name, mask=mask)
        sandbox.finding = f"Commands run in {name}, in the image {sandbox.image}."
        remedy = f"Run `{name} pull {sandbox.image}`, or set STEERBOT_SANDBOX_IMAGE."
    try:
        await _run_trial(sandbox, mask)
    except (WorkspaceError, TimeoutError) as error:
        cause = " ".join(str(error).split()).rstrip(".") or "it does not answer"
        raise WorkspaceError(f"{cause}. {remedy}") from None
    return sandbox


async def _run_trial(sandbox: Sandbox, mask: Mask) -> None:
    trial = Execution(
        workspace_name="steerbot-probe", argv=["true"], cwd="/", env={"HOME": "/"}, mounts=sandbox.host_mounts
    )
    output = CapturedOutput(MAX_CALL_OUTPUT_BYTES)
    async with asyncio.timeout(PROBE_TIMEOUT), sandbox.start(trial, CAPTURED) as child:
        await output.collect(child)
    exit_code = await child.kill()
    if exit_code:
        raise WorkspaceError(cuts.tail(await output.text(mask), MAX_ERROR_CHARS, mask))
