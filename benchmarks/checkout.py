"""Whose steerbot is measured: this checkout's, or another's."""

import asyncio
import json
import subprocess
import sys
from argparse import ArgumentTypeError
from dataclasses import dataclass
from pathlib import Path

from benchmarks.report import Figure

PROGRAMS = Path(__file__).with_name("programs")
_FIND_BOT = "from importlib.util import find_spec; print(find_spec('bot').origin)"


@dataclass(frozen=True)
class Checkout:
    root: Path
    python: Path

    @property
    def steerbot(self):
        return self.python.with_name("steerbot")

    def program(self, name):
        """Its own copy of a program that reaches into the bot, whose inside differs from one checkout to another."""
        return self.root / "benchmarks/programs" / name

    async def own_scenario(self, name, quick):
        """Runs its own copy of a scenario that imports the bot. Returns the figures, or None if that broke."""
        command = [self.python, "-P", PROGRAMS / "own_scenario.py", self.root, name, *["--quick"] * quick]
        process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
        printed, _ = await process.communicate()
        if process.returncode:
            return None
        return [Figure(**fields) for fields in json.loads(printed.splitlines()[-1])]


OURS = Checkout(Path(__file__).parent.parent, Path(sys.executable))


def other_checkout(path):
    root = Path(path).expanduser().resolve()
    checkout = Checkout(root, root / ".venv/bin/python")
    if not (checkout.python.exists() and checkout.steerbot.exists()):
        raise ArgumentTypeError(f"{root} has no .venv with steerbot in it. Run `make bench ARGS=--help` there.")
    # A copied .venv still runs the code of the checkout in which it was made.
    found = subprocess.run([checkout.python, "-P", "-c", _FIND_BOT], env={}, capture_output=True, text=True)
    if found.returncode or not Path(found.stdout.strip()).resolve().is_relative_to(root):
        raise ArgumentTypeError(f"the .venv in {root} does not run that checkout's code. Make it anew.")
    return checkout
