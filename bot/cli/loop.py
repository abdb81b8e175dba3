"""`steerbot loop` and `steerbot shell`: the loop's job, in this folder."""

import fcntl
import hashlib
import os
import re
import secrets
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from bot.acp.driver import external_driver
from bot.app.assembly import Assembly
from bot.cli.terminal import EXIT_CODES, EXIT_UNANSWERED, open_terminal
from bot.core.effects import Rule
from bot.core.errors import SetupError
from bot.core.inputs import ThreadRef
from bot.engine.engine import Engine
from bot.engine.profile import Driver, Profile
from bot.loop import project, wording
from bot.loop.alerts import Alerts
from bot.loop.channel import run_in_channel
from bot.loop.job import UNDECIDED, guarded
from bot.loop.state import DEFAULT_LIMIT, Loop
from bot.workspace.base import WorkspaceSpec
from bot.workspace.folder import Folder

_EXIT_STOPPED = 130
_RUNS_SEARCHED = 1_000


def sandbox_name(root: Path) -> str:
    digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:8]
    return f"steerbot-{re.sub(r'[^a-z0-9]+', '-', root.name.lower())[:30].strip('-') or 'loop'}-{digest}"


def _in_place(spec: WorkspaceSpec, root: Path) -> WorkspaceSpec:
    return replace(spec, project="", in_place=root, name=sandbox_name(root))


async def loop(assembly: Assembly, options: Namespace) -> int:
    root = Path.cwd()
    folder = Folder(root, str(root))
    if options.print_name:
        print(sandbox_name(root))
        return 0
    if options.init:
        return _init(folder)
    if options.undo is not None:
        return await _undo(assembly, root, options.undo.strip().lower())
    project.check(folder)
    limit = 1 if options.once else options.max_iterations or options.iterations or DEFAULT_LIMIT
    start = Loop(limit, options.keep_going, asks=options.notify is not None, folder=str(root))
    driver = _driver(assembly, options)

    def adjust(profile: Profile) -> Profile:
        # Where nobody is waited for, a question must end the loop, and only the DECIDE tag does.
        rules: Mapping[str, Rule] = profile.rules if start.asks else {**profile.rules, "decide": "forbid"}
        workspace = _in_place(profile.workspace, root)
        return replace(profile, workspace=workspace, rules=rules, driver=driver or profile.driver)

    with _only_loop(root):
        async with assembly.engine(adjust) if options.notify is None else assembly.engine() as engine:
            if not driver:
                await assembly.check_models()
            async with Alerts.listening(engine, start) as alerts:
                if options.notify is not None:
                    await run_in_channel(engine, assembly.env, options.notify, start, adjust)
                elif await _in_terminal(engine, start) == EXIT_UNANSWERED:
                    return EXIT_UNANSWERED
    end = alerts.end
    if end and end.outcome == "blocked" and end.text.startswith(UNDECIDED):
        return EXIT_UNANSWERED
    return {**EXIT_CODES, "stopped": _EXIT_STOPPED}.get(end.outcome, 1) if end else 1


def _init(folder: Folder) -> int:
    written = project.add_missing(folder, wording.STARTER_FILES | wording.working_files())
    print("\n".join(f"Wrote {path}" for path in written) or "Nothing to write: .agent/ has all its files.")
    print(f"List the work in {project.TASKS}, then run: steerbot loop")
    return 0


async def _undo(assembly: Assembly, root: Path, wanted: str) -> int:
    """It asks nothing of the folder, since an agent may have wrecked that."""
    with _only_loop(root) if (root / ".agent").is_dir() else nullcontext():
        async with assembly.engine() as engine:
            workspace = engine.workspaces.get(sandbox_name(root), _spec_of(engine, root))
            runs = [run for run, _ in await engine.journal.runs(wanted, _RUNS_SEARCHED)]
            for label in filter(None, (wanted, *runs)):
                if await workspace.has_checkpoint(label):
                    await workspace.restore(label, backup=(backup := f"undo-{secrets.token_hex(4)}"))
                    print(f"The folder is as it was before {label}. To reverse this: steerbot loop --undo {backup}")
                    return 0
    raise SetupError(f"{root} has no checkpoint of {wanted or 'any run'}. `steerbot runs` lists each iteration's run.")


def _spec_of(engine: Engine, root: Path) -> WorkspaceSpec:
    name = sandbox_name(root)
    return _in_place(engine.profile_for(ThreadRef(name, name, "terminal")).workspace, root)


def _driver(assembly: Assembly, options: Namespace) -> Driver | None:
    """None leaves it to the settings."""
    if agent := options.agent or assembly.config.channel("terminal", assembly.settings).agent:
        if options.agent or options.agent_arguments:
            return external_driver(agent, options.agent_arguments, assembly)
    elif options.agent_arguments:
        raise SetupError("The words after -- are for an external agent. Name one with --agent, or leave them out.")
    assembly.require_model()
    return None


@contextmanager
def _only_loop(root: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it holds whichever data folder each process has."""
    handle = os.open(root / ".agent", os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"A loop is already running in {root}. Steer it through {project.STEERING}.") from None
        yield
    finally:
        os.close(handle)


async def _in_terminal(engine: Engine, start: Loop) -> int:
    name = sandbox_name(Path(start.folder))
    async with open_terminal(engine, leftovers="resume", names=[name]) as terminal:
        console = terminal.console
        console.show(f"Sandbox {name}. {engine.workspaces.sandbox.finding}")
        await terminal.thread.transact(lambda tx: start.begin(tx, console.person), durable=True)
        return await terminal.finish()


async def shell(assembly: Assembly, options: Namespace) -> int:
    root = Path.cwd()
    if options.name.strip() != (name := sandbox_name(root)):
        raise SetupError(f"This folder's sandbox is {name}. For another, run `steerbot shell` in its project's folder.")
    project.check_layout(folder := Folder(root, str(root)))
    project.add_missing(folder, wording.working_files())
    async with assembly.engine() as engine:
        print(engine.workspaces.sandbox.finding, flush=True)
        return await engine.workspaces.get(name, guarded(_spec_of(engine, root))).shell()
