"""Runs scenarios and prints a Markdown table. Exits 1 if a scenario broke; a missed target only shows in the table."""

import argparse
import asyncio
import gc
import os
import platform
import sys
import time
from collections import defaultdict
from importlib.metadata import version

from benchmarks import control, footprint, models, peer, report, speed, workspace
from benchmarks.bots import Bench, Bot, Library, Wrong

COLUMNS = {"slack": "Slack", "discord": "Discord", "api": "Python API"}
_CHAT = ("slack", "discord")
_CHAT_AND_PEER = (*_CHAT, report.PEER)
_ALL = (*COLUMNS, report.PEER)
_ONCE = ()  # the platform makes no difference
USUAL = {
    control.steer: _ALL,
    control.busy: _CHAT_AND_PEER,
    control.batch: _ALL,
    control.stop: _ALL,
    speed.step: _ALL,
    speed.threads: _CHAT_AND_PEER,
    footprint.launch: _CHAT_AND_PEER,
    speed.journal: _ONCE,
    speed.storage: _ONCE,
}
ON_REQUEST = {footprint.waiting: _CHAT, footprint.soak: _CHAT, models.models: _ONCE, workspace.workspace: _ONCE}
SCENARIOS = {scenario.__name__: (scenario, columns) for scenario, columns in (USUAL | ON_REQUEST).items()}


def parse():
    usual, others = ([scenario.__name__ for scenario in group] for group in (USUAL, ON_REQUEST))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "scenarios",
        nargs="*",
        default=usual,
        type=str.lower,
        metavar="SCENARIO",
        help=f"default: {' '.join(usual)}; on request: {' '.join(others)}",
    )
    parser.add_argument("--platform", action="append", choices=COLUMNS, type=str.lower, help="repeatable; default: all")
    parser.add_argument("--peer", action="store_true", help=f"also run nanobot, installed into {peer.ENVIRONMENT}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that a scenario works")
    options = parser.parse_args()
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario is named {unknown[0]}. Choose from: {' '.join(SCENARIOS)}")
    return options


async def measure(options):
    platforms = options.platform or COLUMNS
    benches = {name: Bench(Library if name == "api" else Bot, name, options.quick) for name in platforms}
    if options.peer:
        benches[report.PEER] = Bench(peer.Nanobot, "slack", options.quick)
    rows, broken = defaultdict(dict), False
    for name in options.scenarios:
        scenario, supported = SCENARIOS[name]
        chosen = {COLUMNS.get(column, column): bench for column, bench in benches.items() if column in supported}
        once = {"Slack" if scenario in USUAL else "Alone": Bench(Bot, quick=options.quick)}
        for column, bench in (chosen if supported else once).items():
            gc.collect()
            gc.freeze()  # so that the driver's own collections stay short
            began, cpu = time.perf_counter(), time.process_time()
            try:
                async for figure in scenario(bench):
                    rows[figure.label][column] = figure
            except Wrong as error:
                broken = True
                print(f"{name} broke on {column}: {error}", file=sys.stderr)
            seconds = time.perf_counter() - began
            load = (time.process_time() - cpu) / seconds
            print(f"{name}, {column}: {seconds:.0f} s, with the driver at {load:.0%} of a core", file=sys.stderr)
    return rows, broken


def main():
    options, load = parse(), os.getloadavg()[0]
    if options.peer:
        peer.install()
    rows, broken = asyncio.run(measure(options))
    print(report.table(rows))
    print(
        f"\nPython {platform.python_version()}, LiteLLM {version('litellm')}, {len(os.sched_getaffinity(0))} cores, "
        f"load average {load:.1f} at the start." + " Quick sizes: not for quoting." * options.quick
    )
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
