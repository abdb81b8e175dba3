"""The shell tool. Its effect follows from where the command runs, never from what it says."""

from pydantic import Field

from bot.core.effects import Effect
from bot.tools.base import Arguments, Plan, Result, Scene, tool
from bot.workspace.base import CommandResult, Workspace


class Shell(Arguments):
    """Run a bash command in the workspace, for its output and exit code. Each call is a new shell with no input, and
    all that it starts is killed when it ends, so start a server and use it in one command. Editing, building, testing
    and committing need nothing more. Set `outside` only for what needs the network or credentials, such as git push."""

    command: str = Field(min_length=1)
    outside: bool = Field(
        False,
        description="Run with the network and the operator's credentials, and with an empty home and /tmp. "
        "A person must approve the command first, so keep it short and plain.",
    )
    timeout: float | None = Field(None, gt=0, description="Seconds until it is killed, up to the operator's limit.")


@tool("shell", Shell)
def shell(call: Shell, scene: Scene) -> Plan:
    workspace = scene.workspace
    timeout = min(call.timeout or workspace.command_timeout, workspace.command_timeout)

    async def run() -> Result:
        result = await workspace.run(call.command, outside=call.outside, timeout=timeout)
        return _report(result, timeout)

    warning = _warning(workspace, outside=call.outside)
    is_contained = workspace.confined and not call.outside
    effect = Effect.REVERSIBLE if is_contained else Effect.IRREVERSIBLE
    return Plan(effect, call.command, run, warning=warning)


def _warning(workspace: Workspace, *, outside: bool) -> str:
    sentences = []
    if not workspace.confined:
        sentences.append("This command is unconfined: it can read and change all that the bot's user can.")
    if outside:
        names = ", ".join(sorted(workspace.spec.credentials))
        credentials = f"these credentials: {names}" if names else "no credentials"
        sentences.append(f"It gets the network and {credentials}.")
    return " ".join(sentences)


def _report(result: CommandResult, timeout: float) -> Result:
    lines = [result.output.removesuffix("\n") or "[No output.]"]
    if result.timed_out:
        lines.append(f"[Killed: it ran for more than {timeout:g} s.]")
    elif result.exit_code:
        lines.append(f"[Exit code {result.exit_code}.]")
    notice = ""
    if result.refused_hosts:
        hosts = ", ".join(result.refused_hosts)
        notice = f"The sandbox refused to reach {hosts}. The operator can allow that in STEERBOT_ALLOWED_HOSTS."
        lines.append(f"[{notice} Or ask for approval with outside=true.]")
    failed = result.timed_out or result.exit_code != 0
    return Result("\n".join(lines), failed=failed, notice=notice)


SHELL_TOOLS = (shell,)
