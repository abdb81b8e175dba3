"""Runs scenarios and prints a Markdown table. Exits 1 if a scenario broke; a missed target only shows in the table."""

import argparse
import asyncio
import gc
import os
import platform
import sys
import time
from collections import defaultdict
from dataclasses import replace
from importlib.metadata import version
from itertools import product

from benchmarks import (
    caching,
    control,
    crowd,
    details,
    failover,
    fetches,
    footprint,
    models,
    peer,
    pods,
    postgres,
    recall,
    reloading,
    report,
    search,
    services,
    shelving,
    speed,
    streaming,
    triggers,
    workspace,
)
from benchmarks.bots import BareLoop, Bench, Bot, Library, Wrong, expect
from benchmarks.checkout import OURS, other_checkout
from bot.workspace.descriptors import allow_files_for

COLUMNS = {"slack": "Slack", "discord": "Discord", "api": "Python API"}
_CHAT = ("slack", "discord")
_CHAT_AND_PEER = (*_CHAT, report.PEER)
_ALL = (*COLUMNS, report.PEER)
_ONCE = ()  # the platform makes no difference
USUAL = {
    control.steer: (*_ALL, report.FLOOR),
    control.busy: (*_CHAT_AND_PEER, report.FLOOR),
    streaming.streaming: _CHAT,
    control.batch: _ALL,
    control.stop: _ALL,
    control.background: _CHAT,
    speed.step: (*_ALL, report.FLOOR),
    speed.threads: (*_CHAT_AND_PEER, report.FLOOR),
    speed.history: ("slack", report.FLOOR),
    footprint.launch: _CHAT_AND_PEER,
    speed.journal: _ONCE,
    speed.storage: _ONCE,
}
ON_REQUEST = {
    control.thousand: ("slack", report.FLOOR),
    footprint.waiting: _CHAT,
    footprint.soak: _CHAT,
    crowd.crowd: _CHAT,
    crowd.throng: _CHAT,
    crowd.flood: _CHAT,
    crowd.refresh: _CHAT,
    triggers.webhooks: _CHAT,
    triggers.schedules: _CHAT,
    triggers.rush: _CHAT,
    failover.failover: _CHAT,
    caching.caching: _ONCE,
    services.services: _ONCE,
    details.details: _ONCE,
    models.models: _ONCE,
    reloading.reloading: _ONCE,
    workspace.workspace: _ONCE,
    shelving.shelving: _ONCE,
    fetches.fetches: _CHAT,
    search.search: _ONCE,
    recall.recall: _ONCE,
    pods.pods: _ONCE,
    pods.many_pods: _ONCE,
    postgres.postgres: _CHAT,
    postgres.postgres_load: _ONCE,
}
IMPORT_THE_BOT = (
    details.details,
    models.models,
    reloading.reloading,
    workspace.workspace,
    shelving.shelving,
    search.search,
    recall.recall,
)  # so each checkout runs its own copy, in a process of its own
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
    beside = parser.add_mutually_exclusive_group()
    beside.add_argument("--peer", action="store_true", help=f"also LiteLLM alone, and nanobot from {peer.ENVIRONMENT}")
    beside.add_argument("--baseline", type=other_checkout, metavar="PATH", help="compare with that checkout's .venv")
    parser.add_argument("--rounds", type=positive, metavar="N", help="runs of each; default: 1, or 4 with --baseline")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that a scenario works")
    options = parser.parse_args()
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario is named {unknown[0]}. Choose from: {' '.join(SCENARIOS)}")
    options.rounds = options.rounds or (4 if options.baseline else 1)
    return options


def positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return int(text)


def benches_for(name, options):
    """The columns in which a scenario runs."""
    scenario, supported = SCENARIOS[name]
    if not supported:
        return {"Slack" if scenario in USUAL else "Alone": Bench(Bot, quick=options.quick)}
    platforms = options.platform or COLUMNS
    benches = {each: Bench(Library if each == "api" else Bot, each, options.quick) for each in platforms}
    if options.peer:
        benches[report.PEER] = Bench(peer.Nanobot, "slack", options.quick)
        benches[report.FLOOR] = Bench(BareLoop, "slack", options.quick)
    return {COLUMNS.get(column, column): bench for column, bench in benches.items() if column in supported}


def turns(sides, rounds):
    """Who goes first alternates, so that a drift in the machine's speed favours no side."""
    for number in range(rounds):
        yield from reversed(sides) if number % 2 else sides


async def figures_of(name, bench):
    scenario, _ = SCENARIOS[name]
    if scenario in IMPORT_THE_BOT:
        figures = await bench.checkout.own_scenario(name, bench.quick)
        expect(figures, "its process failed")
        for figure in figures:
            yield figure
    else:
        async for figure in scenario(bench):
            yield figure


async def run_once(name, bench, title):
    """Returns the scenario's figures, and whether it broke before it gave them all."""
    gc.collect()
    gc.freeze()  # so that the driver's own collections stay short
    figures, broke = [], False
    began, cpu = time.perf_counter(), time.process_time()
    try:
        async for figure in figures_of(name, bench):
            figures.append(figure)
    except Wrong as error:
        broke = True
        print(f"{name} broke on {title}: {error}", file=sys.stderr)
    seconds = time.perf_counter() - began
    load = (time.process_time() - cpu) / seconds
    print(f"{name}, {title}: {seconds:.0f} s, with the driver at {load:.0%} of a core", file=sys.stderr)
    return figures, broke


async def measure(options):
    """Gives, for each side, the figures of all rounds by label and column."""
    checkouts = {"baseline": options.baseline, "ours": OURS} if options.baseline else {"ours": OURS}
    results = {side: defaultdict(list) for side in checkouts}
    broken = False
    for name in options.scenarios:
        benches = benches_for(name, options)
        for column, side in turns(list(product(benches, checkouts)), options.rounds):
            title = f"{column}, {side}" if options.baseline else column
            figures, broke = await run_once(name, replace(benches[column], checkout=checkouts[side]), title)
            broken |= broke
            for figure in figures:
                results[side][figure.label, column].append(figure)
    return results, broken


def medians(results):
    rows = defaultdict(dict)
    for (label, column), rounds in results.items():
        rows[label][column] = report.median_of(rounds)
    return rows


def main():
    options, load = parse(), os.getloadavg()[0]
    allow_files_for(1_000)
    if options.peer:
        peer.install()
    results, broken = asyncio.run(measure(options))
    if options.baseline:
        print(report.comparison(results["baseline"], results["ours"]))
        print(f"\nThe baseline is {options.baseline.root}.")
    else:
        print(report.table(medians(results["ours"])))
    if options.rounds > 1:
        print(f"\nMedians of {options.rounds} rounds.")
    print(
        f"\nPython {platform.python_version()}, LiteLLM {version('litellm')}, {len(os.sched_getaffinity(0))} cores, "
        f"load average {load:.1f} at the start." + " Quick sizes: not for quoting." * options.quick
    )
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
