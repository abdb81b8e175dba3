"""Runs and prints the checks of `steerbot doctor` and `steerbot setup`."""

import asyncio
from collections.abc import Awaitable, Iterable

from bot.chat.platform import Check
from bot.config.secrets import Masker
from bot.core.errors import SteerbotError

CHECK_SECONDS = 90


async def guarded(subject: str, check: Awaitable[list[Check]], seconds: float = 0) -> list[Check]:
    seconds = max(seconds, CHECK_SECONDS)
    try:
        async with asyncio.timeout(seconds):
            return await check
    except TimeoutError:
        return [Check(subject, f"no answer in {seconds:g} s", "Check the network and any proxy, then try again.")]
    except (SteerbotError, OSError) as error:
        return [Check(subject, "cannot be used", str(error))]


def report(checks: Iterable[Check], masker: Masker) -> bool:
    """Prints the checks; true if all passed."""
    passed = True
    for check in checks:
        text = f"{check.subject}: {check.finding}" + (f"\nFix: {check.fix}" if check.fix else "")
        print("FAIL " if check.fix else "ok   ", masker(text).replace("\n", "\n      "), flush=True)
        passed &= not check.fix
    return passed
