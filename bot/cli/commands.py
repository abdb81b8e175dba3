"""Loads the settings and runs the chosen command until it ends, or until SIGTERM or SIGHUP."""

import asyncio
import signal
from argparse import Namespace
from pathlib import Path

from bot.config.file import load_config
from bot.config.settings import export_env, load_settings, read_env


def execute(options: Namespace) -> int:
    try:
        return asyncio.run(_execute(options))
    except asyncio.CancelledError:  # by a signal: runs stay in the journal, and the next start resumes them
        return 0 if options.command == "serve" else 128 + signal.SIGTERM


async def _execute(options: Namespace) -> int:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, task.cancel)
    if options.command == "setup":
        from bot.cli.setup import setup

        return await setup(Path(".env"))

    env = read_env()
    export_env(env)
    if options.command == "doctor":
        from bot.cli.doctor import doctor

        return await doctor(env)

    settings = load_settings(env)
    if options.command == "runs":
        from bot.cli.runs import runs

        return await runs(settings, options.id, options.limit, as_json=options.json)

    from bot.app import logs
    from bot.app.assembly import Assembly
    from bot.app.serving import configured_platforms, serve
    from bot.cli import chat, tour

    assembly = Assembly(settings, load_config(settings, env), env)
    options.command = options.command or ("serve" if configured_platforms(env) else "chat")
    if options.command == "tour":
        return await tour.tour(assembly)
    if options.command == "serve":
        logs.configure(settings.log_level, assembly.mask)
        await serve(assembly)
        return 0
    if options.command == "chat" and not assembly.model_name():
        return await tour.offer(assembly)

    # On the screen, a log line would land in the middle of the conversation.
    logs.configure(settings.log_level, assembly.mask, settings.data_dir / "terminal.log")
    if options.command == "run":
        from bot.cli.run import run

        return await run(assembly, " ".join(options.task), steering=options.message_steering)
    if options.command in ("loop", "shell"):
        from bot.cli import loop

        return await (loop.loop if options.command == "loop" else loop.shell)(assembly, options)
    return await chat.chat(assembly)
