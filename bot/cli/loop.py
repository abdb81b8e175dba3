"""`steerbot loop` and `steerbot shell`: the loop's job, in this folder."""

import fcntl
import os
import secrets
from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from bot.app.configuration import Configuration
from bot.app.handover import FOLDERS
from bot.app.host import Host
from bot.app.resolver import Program
from bot.cli import exit_codes, loop_channel
from bot.cli.loop_alerts import Alerts
from bot.cli.loop_channel import Destination
from bot.cli.loop_handover import hand_over
from bot.cli.terminal import Terminal
from bot.core.errors import SetupError
from bot.core.inputs import TERMINAL, ThreadRef
from bot.core.reports import shortfall
from bot.core.spec import DEFAULT_ITERATIONS, LoopJob, RunSpec, sandbox_name
from bot.core.state import Thread
from bot.loop import wording
from bot.loop.project import STEERING
from bot.loop.tasks import TASKS

_RUNS_SEARCHED = 1_000


class _Here:
    """This folder, as a place for runs."""

    def __init__(self) -> None:
        self.root = Path.cwd()
        self.name = sandbox_name(str(self.root))
        self.ref = ThreadRef(self.name, self.name, TERMINAL)
        self.spec = RunSpec(folder=str(self.root), sandbox=self.name, topic=self.name)

    @asynccontextmanager
    async def host(self, configuration: Configuration) -> AsyncIterator[Host]:
        async with Host.open(configuration, Program(folders={self.spec.folder})) as host:
            yield host


async def loop(configuration: Configuration, options: Namespace) -> int:
    here = _Here()
    if options.print_name:
        print(here.name)
        return exit_codes.COMPLETED
    async with here.host(configuration) as host:
        if options.init:
            return await _init(host, here)
        if options.undo is not None:
            return await _undo(host, here, options.undo.strip().lower())
        await host.resolver.project(here.ref, here.spec).check()
        with _only_loop(here.root):
            return await _run(host, here, options)


async def _run(host: Host, here: _Here, options: Namespace) -> int:
    """Resumes the folder's unfinished loop, wherever and with whatever it was running, or else starts one."""
    to = None if options.notify is None else loop_channel.destination(options.notify, host.configuration)
    unfinished = await _unfinished(host, here, to)
    if unfinished and unfinished.ref.platform != here.name:
        to = _destination_of(unfinished.ref, host.configuration)
    spec = _with_agent(unfinished.live_run.spec if unfinished else _new_spec(here, options), host, options)
    alerts = Alerts(f"steerbot loop in {here.root.name}")
    if to and await hand_over(host.configuration, to.name, to.channel, spec, alerts, loop_channel.show):
        return exit_codes.of_loop(alerts.end)
    await host.resolver.check(to.channel if to else TERMINAL, spec)
    if to:
        await loop_channel.run_in_thread(host, to, spec, alerts, unfinished.ref if unfinished else None)
    elif await _run_in_terminal(host, here, spec, alerts):
        return exit_codes.UNANSWERED
    return exit_codes.of_loop(alerts.end)


async def _unfinished(host: Host, here: _Here, to: Destination | None) -> Thread | None:
    found = await host.engine.unfinished_about(here.spec.topic)
    if await _is_with_a_server(host, here):  # so it may be at work, and no second one may start
        return next((thread for thread in found if thread.ref.platform != here.name), None)
    return next((thread for thread in found if to is None or thread.ref.platform == to.name), None)


async def _is_with_a_server(host: Host, here: _Here) -> bool:
    was_handed_over = await host.journal.entry(FOLDERS, here.spec.folder)
    return bool(was_handed_over and await host.engine.unfinished_about(here.spec.topic))


def _destination_of(ref: ThreadRef, configuration: Configuration) -> Destination:
    platform = configuration.platforms().get(ref.platform)
    if platform is None:
        raise SetupError(f"This folder's loop is unfinished on {ref.platform}, which has no tokens. Set them again.")
    return Destination(ref.platform, platform, ref.channel)


def _new_spec(here: _Here, options: Namespace) -> RunSpec:
    limit = 1 if options.once else options.max_iterations or options.iterations or DEFAULT_ITERATIONS
    return replace(here.spec, job=LoopJob(limit, options.keep_going, asks=options.notify is not None))


def _with_agent(spec: RunSpec, host: Host, options: Namespace) -> RunSpec:
    """An agent that is named now wins over the one that the loop began with."""
    configuration = host.configuration
    if not options.agent and not options.agent_arguments:
        return spec
    agent = options.agent or spec.agent or configuration.channel(TERMINAL).agent
    if not agent:
        raise SetupError("The words after -- are for an external agent. Name one with --agent, or leave them out.")
    agent, *arguments = map(configuration.name_secrets, (agent, *options.agent_arguments))
    return replace(spec, agent=agent, agent_arguments=tuple(arguments))


async def _run_in_terminal(host: Host, here: _Here, spec: RunSpec, alerts: Alerts) -> bool:
    """Whether a question was left unanswered."""
    async with Terminal.attach(host, [here.name]) as terminal, alerts.listening(terminal.thread):
        thread = terminal.thread
        terminal.console.show(f"Sandbox {here.name}. {host.workspaces.finding}")
        if thread.state.run:
            await thread.choose_agent(spec.agent, spec.agent_arguments)
        else:
            await thread.start(spec, by=terminal.console.person, key=uuid4().hex)
        async with terminal.running():
            await terminal.finish()
        return terminal.left_unanswered


async def _init(host: Host, here: _Here) -> int:
    project = host.resolver.project(here.ref, here.spec)
    written = await project.add_missing(wording.STARTER_FILES | wording.working_files(host.clock.now()))
    print("\n".join(f"Wrote {path}" for path in written) or "Nothing to write: .agent/ has all its files.")
    print(f"List the work in {TASKS}, then run: steerbot loop")
    return exit_codes.COMPLETED


async def _undo(host: Host, here: _Here, wanted: str) -> int:
    """It asks nothing of the folder, since an agent may have wrecked that."""
    if await _is_with_a_server(host, here):
        raise SetupError(f"`steerbot serve` has a loop in {here.root}. Reply stop in its thread first.")
    with _only_loop(here.root) if (here.root / ".agent").is_dir() else nullcontext():
        workspace = host.resolver.workspace(here.ref, here.spec)
        runs = [run for run, _ in await host.journal.runs(wanted, _RUNS_SEARCHED)]
        for label in filter(None, (wanted, *runs)):
            if await workspace.has_checkpoint(label):
                backup = f"undo-{secrets.token_hex(4)}"
                restored = await workspace.restore(label, backup=backup)
                print(f"The folder is as it was before {label}.{shortfall(restored)}")
                if restored.has_backup:
                    print(f"To reverse this: steerbot loop --undo {backup}")
                return exit_codes.COMPLETED
    raise SetupError(
        f"{here.root} has no checkpoint of {wanted or 'any run'}. `steerbot runs` lists each iteration's run."
    )


@contextmanager
def _only_loop(root: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it holds whichever data folder each process has."""
    handle = os.open(root / ".agent", os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"A loop is already running in {root}. Steer it through {STEERING}.") from None
        yield
    finally:
        os.close(handle)


async def shell(configuration: Configuration, options: Namespace) -> int:
    here = _Here()
    if options.name.strip() != here.name:
        raise SetupError(
            f"This folder's sandbox is {here.name}. For another, run `steerbot shell` in its project's folder."
        )
    async with here.host(configuration) as host:
        project = host.resolver.project(here.ref, here.spec)
        await project.check_layout()
        await project.add_missing(wording.working_files(host.clock.now()))
        print(host.workspaces.finding, flush=True)
        return await host.resolver.workspace(here.ref, replace(here.spec, job=LoopJob())).shell()
