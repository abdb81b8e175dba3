"""Loads the settings and runs the chosen command until it ends, or until SIGTERM or SIGHUP."""

import asyncio
import logging
import signal
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from bot.app.collecting import paced_collections
from bot.app.importing import importing
from bot.app.signals import cancel_on_signals
from bot.config.settings import export_env, load_settings, read_env


def execute(options: Namespace) -> int:
    try:
        return asyncio.run(_execute(options))
    except asyncio.CancelledError:  # by a signal: runs stay in the journal, and the next start resumes them
        return 0 if options.command == "serve" else 128 + signal.SIGTERM


async def _execute(options: Namespace) -> int:
    cancel_on_signals()
    if options.command == "setup":
        from bot.cli.setup import setup

        return await setup(Path(".env"))

    env = read_env()
    export_env(env)
    if options.command in ("doctor", "mcp"):  # their checks say the same
        logging.getLogger("bot.tools.mcp_connection").disabled = True
    if options.command == "doctor" and options.live is not None:
        from bot.cli.live import live

        return await live(options.live, env)

    if options.command == "doctor":
        from bot.cli.doctor import doctor

        return await doctor(env)

    if options.command == "mcp":
        return await _mcp(options, env)

    if options.command == "runs":
        from bot.cli.runs import runs

        return await runs(load_settings(env), options, env)

    if options.command == "move-data":
        from bot.cli.move_data import move_data

        return await move_data(load_settings(env), options.folder)

    if options.command == "usage":
        from bot.cli.usage import usage

        return await usage(load_settings(env), options)
    return await _use_engine(options, env)


async def _mcp(options: Namespace, env: Mapping[str, str]) -> int:
    from bot.app.configuration import Configuration
    from bot.cli.mcp_login import login, logout

    configuration = Configuration.load(env)
    if options.action == "logout":
        return await logout(configuration, options.name)
    return await login(configuration, options.name, options.port)


async def _use_engine(options: Namespace, env: Mapping[str, str]) -> int:
    with importing():
        from bot.app import logs
        from bot.app.configuration import Configuration
        from bot.app.serve import serve
        from bot.core.inputs import TERMINAL

    configuration = Configuration.load(env)
    settings = configuration.settings
    options.command = options.command or ("serve" if configuration.platforms() else "chat")
    if options.command == "serve":
        logs.configure(settings.log_level, configuration.mask)
        with paced_collections():
            await serve(configuration)
        return 0

    if options.command == "tour":
        from bot.cli.tour import tour

        return await tour(configuration)
    if options.command == "chat" and not configuration.agent_or_model(TERMINAL):
        from bot.cli.tour import offer

        return await offer(configuration)

    # On the screen, a log line would land in the middle of the conversation.
    logs.configure(settings.log_level, configuration.mask, settings.data_dir / "terminal.log")
    if options.command == "run":
        from bot.cli.run import run

        task = " ".join(options.task)
        return await run(
            configuration, task, steering=options.message_steering, here=options.here, continues=options.continues
        )
    if options.command in ("loop", "shell"):
        from bot.cli import loop

        command = loop.loop if options.command == "loop" else loop.shell
        return await command(configuration, options)
    from bot.cli.chat import chat

    return await chat(configuration, here=options.here, continues=options.continues)
