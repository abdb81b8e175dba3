"""The long forms. Each prints its figures, and exits with 1 if a promise was broken."""

import argparse
import asyncio
import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.proof.teeth import BREAKS, bite
from tests.proof.test_agent_calls import crash_around_agents_calls
from tests.proof.test_crash_points import PLACES, crash_for_real
from tests.proof.test_kills import kill_repeatedly
from tests.proof.test_schedules import explore

PLATFORMS = ("slack", "discord")
_BATCH = 500  # Hypothesis remembers every schedule of a batch


def schedules(options):
    seen, wanted = Counter(), options.count or 10_000
    for seed in itertools.count(options.seed):
        seen += explore(min(_BATCH, wanted - seen["schedules"]), seed)
        print(f"{seen['schedules']:,} schedules kept every promise.", flush=True)
        if seen["schedules"] >= wanted:
            break
    for name, times in sorted(seen.items()):
        print(f"{times:9,} {name}")
    return True


def teeth(options):
    caught = 0
    for promise, fault, *change in BREAKS:
        broken = bite(promise, *change)
        caught += bool(broken)
        print(f"Promise {promise}, {fault}: {str(broken or 'NOT CAUGHT').splitlines()[0]}", flush=True)
    print(f"{caught} of {len(BREAKS)} were caught as the promise that they break.")
    return caught == len(BREAKS)


def crashes(options):
    for platform, (side, kind) in itertools.product(PLATFORMS, PLACES):
        for number in itertools.count(1):
            with tempfile.TemporaryDirectory() as folder:
                if not asyncio.run(crash_for_real(platform, Path(folder), (side, kind, number))):
                    break
        print(f"{platform}: survived a crash {side} each of {number - 1} {kind}s.", flush=True)
    return True


def agents(options):
    for side in ("before", "after"):
        for number in itertools.count(1):
            with tempfile.TemporaryDirectory() as folder:
                if not asyncio.run(crash_around_agents_calls(Path(folder), (side, "commit", number))):
                    break
        print(f"An external agent's MCP calls survived a crash {side} each of {number - 1} commits.", flush=True)
    return True


def kills(options):
    kept = True
    for platform in PLATFORMS:
        with tempfile.TemporaryDirectory() as folder:
            each = (options.count or 200) // len(PLATFORMS)
            faults, counts = asyncio.run(kill_repeatedly(platform, Path(folder), each, options.seed))
        print(platform, counts, faults, sep="\n  ", flush=True)
        kept &= not any(faults.values())
    return kept


if __name__ == "__main__":
    proofs = {proof.__name__: proof for proof in (schedules, teeth, crashes, agents, kills)}
    parser = argparse.ArgumentParser(prog="python -m tests.proof", description=__doc__)
    parser.add_argument("proof", choices=proofs)
    parser.add_argument("--count", type=int, help="of schedules (default: 10,000) or kills (default: 200)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    sys.exit(not proofs[options.proof](options))
