"""Parses the command line. Everything else is imported only once it is needed, so that `--help` is instant."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from bot.app.importing import importing
from bot.cli.loop_options import add_loop_options
from bot.cli.report_options import add_runs_options, add_usage_options
from bot.core.errors import SteerbotError

# What a shell reports for a process that SIGINT or SIGPIPE has ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse would exit with 2, which here means that a run is blocked.
        self.exit(1, f"{self.format_usage()}{self.prog}: {message}\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="steerbot",
        description="AI agents in chat threads that you can steer, approve and stop while they run.",
        epilog="With no command: serve if a Slack or Discord token is set, otherwise chat.",
    )
    top.add_argument("--version", action="store_true", help="print the version and exit")
    _add_conversation_options(top)
    top.set_defaults(here=None, continues=False)
    commands = top.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    command("serve", "Run every platform that has tokens")
    _add_conversation_options(command("chat", "Chat in this terminal; a line typed during a run steers it"))
    run = command("run", "Run one task, or the roles of a YAML file, and exit when it ends")
    run.add_argument("task", nargs="+", metavar="TASK", help="the task in words, or a file such as agents.yaml")
    run.add_argument(
        "--message-steering",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="whether lines typed during the run steer it (default: they do)",
    )
    _add_conversation_options(run)
    loop = command("loop", "Work through .agent/tasks.json in this folder, one fresh run at a time")
    add_loop_options(loop)
    shell = command("shell", "Open a shell in the sandbox of this folder's loop")
    shell.add_argument("name", metavar="NAME", help="as `steerbot loop --print-name` gives it")
    command("tour", "Try live text, steering, a question, a held request and a stop on a scripted model")
    command("setup", "Create the Slack or Discord app and write .env")
    doctor = command("doctor", "Check the tokens, model, MCP servers, sandbox, database and data folder")
    doctor.add_argument(
        "--live",
        metavar="CHANNEL",
        help="instead, try everything that the bot does in a new thread there: slack:ID or discord:ID",
    )
    mcp = command("mcp", "Log in to a remote MCP server, or out of it")
    mcp.add_argument("action", choices=("login", "logout"))
    mcp.add_argument("name", metavar="NAME", help="as in [mcp.NAME] in steerbot.toml")
    mcp.add_argument("--port", type=int, default=8976, help="to which the browser comes back (default: 8976)")
    move = command("move-data", "Copy a data folder into the empty database in STEERBOT_DATABASE_URL, and check it")
    move.add_argument("folder", nargs="?", type=Path, metavar="FOLDER", help="default: STEERBOT_DATA_DIR")
    add_runs_options(command("runs", "List runs, or show one as an audit trail"))
    add_usage_options(command("usage", "Show what runs have spent, by day, channel, person and model"))
    return top


def _add_conversation_options(command: argparse.ArgumentParser) -> None:
    """They have no defaults, which after a command would override the same option given before it."""
    command.add_argument(
        "--here",
        action=argparse.BooleanOptionalAction,
        default=argparse.SUPPRESS,
        help="whether to work on the files of the current folder, rather than in a separate workspace",
    )
    command.add_argument(
        "-c",
        "--continue",
        dest="continues",
        action="store_true",
        default=argparse.SUPPRESS,
        help="go on with the latest conversation",
    )


def _parse(words: list[str]) -> argparse.Namespace:
    """In `steerbot loop`, whatever follows `--` is for the agent."""
    agent_arguments = []
    if words[:1] == ["loop"] and "--" in words:
        separator = words.index("--")
        agent_arguments = words[separator + 1 :]
        words = words[:separator]
    top = parser()
    options = top.parse_args(words, argparse.Namespace(agent_arguments=agent_arguments))
    if options.here is not None or options.continues:
        options.command = options.command or "chat"
        if options.command not in ("chat", "run"):
            top.error("--here and --continue are for chat and run")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(sys.argv[1:] if argv is None else list(argv))
    if options.version:
        from importlib.metadata import version

        print(f"steerbot {version('steerbot')}")
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with importing():
            from bot.cli.commands import execute

        return execute(options)
    except SteerbotError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
