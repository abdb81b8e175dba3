"""The network of an approved command: all but the host's loopback and link-local addresses, for any protocol.

The command's own, empty network gets a link to slirp4netns, which makes its connections from the host.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from bot.workspace.base import WorkspaceError
from bot.workspace.process import Child, Stdio, readable

NETWORK = "198.18.115.0/24"  # set aside for benchmarks, so it hides nothing that a team runs
NAME_SERVER = "198.18.115.3"
LINK_LOCAL = "169.254.0.0/16"  # where clouds hand out the machine's own credentials
TIMEOUT = 10
_NS_GET_USERNS = 0xB701
_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
_SILENT = Stdio(subprocess.DEVNULL, subprocess.DEVNULL, subprocess.DEVNULL)


def resolver_settings() -> str:
    """The text of its `/etc/resolv.conf`. It blocks."""
    searched = []
    with suppress(OSError):
        searched = [line for line in Path("/etc/resolv.conf").read_text().splitlines() if line.startswith("search ")]
    return "\n".join([f"nameserver {NAME_SERVER}", *searched, ""])


@asynccontextmanager
async def linked(network: int) -> AsyncIterator[None]:
    """`network` is a descriptor of the namespace. Raises `WorkspaceError`, and then leaves it closed."""
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(TIMEOUT):
                await _link(network, stack)
        except OSError as error:
            raise WorkspaceError(str(error) or "slirp4netns does not answer") from None
        yield


async def _link(network: int, stack: AsyncExitStack) -> None:
    slirp, nsenter, ip = map(_program, ("slirp4netns", "nsenter", "ip"))
    users = fcntl.ioctl(network, _NS_GET_USERNS)
    stack.callback(os.close, users)
    has_own_users = os.fstat(users).st_ino != os.stat("/proc/self/ns/user").st_ino  # noqa: PTH116
    ready, on_ready = os.pipe()
    on_exit, alive = os.pipe()  # it exits when this closes, as it does if the bot is killed
    for descriptor in (ready, alive):
        stack.callback(os.close, descriptor)
    start = partial(Child, env={}, stdio=_SILENT, pass_fds=[network, users, on_ready, on_exit])
    try:
        enter = [nsenter, f"--net=/proc/self/fd/{network}"]
        enter += [f"--user=/proc/self/fd/{users}", "--preserve-credentials"] * has_own_users
        closing = start([*enter, ip, "route", "add", "prohibit", LINK_LOCAL])
        stack.push_async_callback(closing.kill)
        await closing.ended()
        if await closing.kill():
            raise WorkspaceError("the bot may not configure the sandbox's network")
        options = ["--configure", "--mtu=65520", "--disable-host-loopback", f"--cidr={NETWORK}", "--netns-type=path"]
        options += [f"--ready-fd={on_ready}", f"--exit-fd={on_exit}"]
        options += [f"--userns-path=/proc/self/fd/{users}"] * has_own_users
        stack.push_async_callback(start([slirp, *options, f"/proc/self/fd/{network}", "tap0"]).kill)
    finally:
        os.close(on_ready)
        os.close(on_exit)
    await readable(ready)
    if not os.read(ready, 1):
        raise WorkspaceError("slirp4netns cannot start; it needs /dev/net/tun")


def _program(name: str) -> str:
    if path := shutil.which(name, path=_PATH):
        return path
    raise WorkspaceError(f"{name} is not installed (the packages are slirp4netns and iproute2)")
