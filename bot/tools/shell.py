"""The shell tool, and the one for what it leaves running. A command's effect follows from where it runs."""

from functools import partial
from typing import Literal

import regex
from pydantic import Field

from bot.core.effects import Effect
from bot.core.text import last_line
from bot.tools.background import Background, BackgroundProcess
from bot.tools.base import Arguments, Plan, Result, Scene, ToolError, tool
from bot.workspace.base import CommandResult, Workspace, check_command
from bot.workspace.output import Output, on_a_screen

_WAIT_SECONDS = 30


class Shell(Arguments):
    """Run a bash command in the workspace, for its output and exit code. Each call is a new shell with no input, and
    all that it starts is killed when it ends. Editing, building, testing and committing need nothing more."""

    command: str = Field(min_length=1)
    background: bool = Field(
        False,
        description="For a server or a long job: return at once, with an id for the process tool. "
        "Later commands reach it on localhost. It runs until you give your answer.",
    )
    outside: bool = Field(
        False,
        description="Run with the network and any credentials, and with an empty home and /tmp. "
        "Listed services do not need it. "
        "A person must approve the command first, so keep it short and plain. It kills background processes.",
    )
    timeout: float | None = Field(None, gt=0, description="Seconds until it is killed, up to the operator's limit.")


class Process(Arguments):
    """Get what a background process has written since you last looked, after waiting for it or killing it."""

    id: str
    action: Literal["read", "wait", "kill"] = "read"
    pattern: str = Field("", description="A regular expression to wait for in its output. Otherwise, until it exits.")
    timeout: float = Field(_WAIT_SECONDS, gt=0, description="Seconds to wait at most.")


@tool("shell", Shell)
def shell(call: Shell, scene: Scene) -> Plan:
    workspace = scene.workspace
    check_command(call.command)  # before anyone is asked to approve it
    if call.background and call.outside:
        raise ToolError("A command with outside=true cannot run in the background. Leave out one of the two.")
    is_contained = workspace.confined and not call.outside
    output = Output()
    return Plan(
        Effect.REVERSIBLE if is_contained else Effect.IRREVERSIBLE,
        call.command,
        partial(_start, call, scene) if call.background else partial(_run, call, scene, output),
        warning=_warning(workspace, outside=call.outside),
        runs_alone=call.outside,
        is_command=True,
        output=output,
    )


async def _run(call: Shell, scene: Scene, output: Output) -> Result:
    workspace = scene.workspace
    timeout = min(call.timeout or workspace.command_timeout, workspace.command_timeout)
    result = await workspace.run(call.command, outside=call.outside, timeout=timeout, output=output)
    ending = []
    if result.timed_out:
        ending.append(f"[Killed: it ran for more than {timeout:g} s.]")
    elif result.exit_code:
        ending.append(f"[Exit code {result.exit_code}.]")
    return await _report(result, ending, scene)


async def _start(call: Shell, scene: Scene) -> Result:
    started = await _background(scene).start(call.command)
    return Result(f"Started as {started.id}.")


@tool("process", Process)
def process(call: Process, scene: Scene) -> Plan:
    try:
        pattern = regex.compile(call.pattern, regex.MULTILINE) if call.pattern else None
    except regex.error as error:
        raise ToolError(f"The pattern is not a regular expression ({error}). Escape its special characters.") from None

    async def run() -> Result:
        found = _background(scene).get(call.id)
        ending = []
        if call.action == "kill":
            await found.kill("you asked for that")
        elif call.action == "wait" or pattern:
            seconds = min(call.timeout, scene.workspace.command_timeout)
            if not await found.wait(pattern, seconds):
                ending.append(f"[{'No match' if pattern else 'No exit'} in {seconds:g} s.]")
        return await _report_on(found, ending, scene)

    return Plan(Effect.READ, f"{call.action} {call.id} {call.pattern}".strip(), run, keeps_its_place=True)


async def _report_on(found: BackgroundProcess, ending: list[str], scene: Scene) -> Result:
    refused_hosts = found.result.refused_hosts if found.result else ()
    found.is_end_told = not found.is_running
    ending.append(f"[It {found.state}.]")
    return await _report(CommandResult(0, await found.read(), refused_hosts=refused_hosts), ending, scene)


def _background(scene: Scene) -> Background:
    if scene.background is None:
        raise ToolError("Only a run can have background processes.")
    return scene.background


def _warning(workspace: Workspace, *, outside: bool) -> str:
    sentences = []
    if not workspace.confined:
        sentences.append("This command is unconfined: it can read and change all that the bot's user can.")
    if outside:
        names = ", ".join(sorted(workspace.spec.credentials))
        sentences.append(
            f"It gets the network, and can read {names}." if names else "It gets the network and no credentials."
        )
    return " ".join(sentences)


async def _report(result: CommandResult, ending: list[str], scene: Scene) -> Result:
    shown = await on_a_screen(result.output, scene.mask)
    lines = [shown.removesuffix("\n") or "[No output.]", *ending]
    notice = ""
    if result.refused_hosts:
        hosts = ", ".join(result.refused_hosts)
        setting = "STEERBOT_ALLOWED_HOSTS" if scene.hosts is None else "this channel's allowed_hosts"
        notice = f"The sandbox refused to reach {hosts}. The operator can allow that in {setting}."
        lines.append(f"[{notice} Or ask for approval with outside=true.]")
    if scene.background:
        lines += scene.background.news()
    failed = result.timed_out or result.exit_code != 0
    said_last = last_line(shown) if failed else ""
    return Result("\n".join(lines), failed=failed, notice=notice, last_line=said_last)


SHELL_TOOLS = (shell, process)
