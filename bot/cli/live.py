"""`steerbot doctor --live CHANNEL`: finds the platform, runs the check on it and prints the table."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tabulate import tabulate

from bot.app.configuration import Configuration
from bot.chat.platform import Check
from bot.cli.live_check import LiveCheck
from bot.cli.loop_channel import destination
from bot.core.errors import SetupError
from bot.engine.deafness import note_heard
from bot.store.journal import AlreadyOwned
from bot.store.opening import open_journal

_FIX_WIDTH = 64


async def live(target: str, env: Mapping[str, str]) -> int:
    configuration = Configuration.load(env)
    to = destination(target, configuration, option="--live")
    adapter = await asyncio.to_thread(to.platform.adapter, env)
    check = LiveCheck(adapter, to.channel)
    try:
        async with open_journal(configuration.settings) as journal, journal.own(adapter.name):
            print(f"Checking {to.platform.title} in a new thread in {to.channel}.", flush=True)
            await check.run()
            if check.listener.echoes:
                await note_heard(journal, adapter.name, time.time())
    except AlreadyOwned:
        problem = f"The bot is running on {to.platform.title}, and would take the check's events."
        raise SetupError(f"{problem} Stop it first.") from None
    print(_table([replace(each, fix=configuration.mask(each.fix)) for each in check.checks]))
    passed = not any(each.fix for each in check.checks)
    print("\nAll checks passed." if passed else f"\nApply each fix, then run steerbot doctor --live {target} again.")
    return 0 if passed else 1


def _table(checks: Sequence[Check]) -> str:
    rows = [("FAIL" if check.fix else "ok", check.subject, check.finding, check.fix or " ") for check in checks]
    return tabulate(rows, ("", "Check", "Result", "Fix"), maxcolwidths=[None, None, None, _FIX_WIDTH])
