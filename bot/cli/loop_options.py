"""The options of `steerbot loop`."""

from argparse import ArgumentParser


def add_loop_options(parser: ArgumentParser) -> None:
    parser.add_argument("-n", "--max-iterations", type=int, default=10, metavar="N")
