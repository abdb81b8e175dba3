"""The options of `steerbot loop`, in the forms that Ralph's script takes."""

from argparse import ArgumentParser, ArgumentTypeError


def _iterations(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 10 and int(text) > 0):
        raise ArgumentTypeError(f"expected a whole number from 1 up, not {text[:20]!r}")
    return int(text)


def add_loop_options(parser: ArgumentParser) -> None:
    parser.epilog = "Words after -- go to the agent. Exit codes: 0 complete, 1 not complete, 2 blocked, 3 decide."
    add = parser.add_argument
    add("iterations", nargs="?", type=_iterations, metavar="N", help="the same as -n N")
    add("-n", "--max-iterations", type=_iterations, metavar="N", help="stop after N iterations (default: 10)")
    add("--once", action="store_true", help="run one iteration, whatever N is")
    add("-a", "--agent", default="", metavar="NAME", help="an external agent, such as claude or codex")
    add("--keep-going", action="store_true", help="park a blocked task and take the next")
    add("--notify", metavar="CHANNEL", help="run in a new thread of slack:ID or discord:ID, and wait there for replies")
    add("--undo", nargs="?", const="", metavar="RUN", help="restore the folder to before the last iteration, or RUN")
    add("--init", action="store_true", help="add the files that .agent/ lacks, and exit")
    add("--print-name", action="store_true", help="print the sandbox's name, and exit")
