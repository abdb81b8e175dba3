"""Turns the signals that end a process into an orderly shutdown."""

import asyncio
import signal


def cancel_on_signals() -> None:
    """SIGTERM or SIGHUP cancels the current task. The first lets running calls finish, and a second cuts that short."""
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # nohup, or the program itself, may have other plans
            loop.add_signal_handler(number, task.cancel)
