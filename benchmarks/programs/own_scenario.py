"""Runs in a checkout's environment: one of its scenarios that import the bot. Prints the figures as JSON."""

import argparse
import asyncio
import json
import sys
from dataclasses import asdict
from importlib import import_module


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("scenario")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    sys.path.insert(0, options.checkout)
    bots = import_module("benchmarks.bots")
    scenario = getattr(import_module(f"benchmarks.{options.scenario}"), options.scenario)
    figures = [asdict(figure) async for figure in scenario(bots.Bench(bots.Bot, quick=options.quick))]
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(main())
