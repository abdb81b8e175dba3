"""A process that lives until the last deadline that it was sent, or until the bot has gone.

It imports nothing of the bot's, whose side is `dead_mans_switch.py`. Its argument names the deadlines' clock.
"""

import os
import select
import struct
import sys
import time

DEADLINE = struct.Struct("d")
_LONGEST_SLEEP = 0.25  # a wait does not count the time for which the machine is suspended


def _wait_out(clock: int) -> None:
    deadline = float("inf")
    while True:
        seconds_left = max(0, deadline - time.clock_gettime(clock))
        has_news, _, _ = select.select([0], [], [], min(seconds_left, _LONGEST_SLEEP))
        if not has_news and not seconds_left:
            return
        if has_news:
            received = os.read(0, DEADLINE.size)
            if not received:
                return
            [deadline] = DEADLINE.unpack(received)


if __name__ == "__main__":
    _wait_out(int(sys.argv[1]))
