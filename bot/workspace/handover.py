"""How the proxy comes to listen inside a sandbox whose network is closed.

A short script opens listening sockets there and hands them to the bot, which serves them from outside. So nothing
stays running in there, and the sandbox's network needs no route.
"""

import os
import secrets
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bot.workspace.process import readable

SOCKETS = "/run/steerbot"  # where a command finds the Unix socket for handing over its listeners
_SCRIPT = """
import os, socket, sys
bot = socket.socket(socket.AF_UNIX)
bot.connect(sys.argv[1])
listeners = []
for port in sys.argv[2:]:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(128)
    listeners.append(listener)
descriptors = [os.open("/proc/self/ns/net", os.O_RDONLY), *(listener.fileno() for listener in listeners)]
packed = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in descriptors)
bot.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)])
bot.recv(1)
"""


def is_available() -> bool:
    """Elsewhere containers run in a virtual machine, from which no socket can be handed over."""
    return sys.platform == "linux"


@dataclass(frozen=True, slots=True)
class Handed:
    network: int  # a descriptor of the sandbox's network namespace
    listeners: dict[int, socket.socket]  # by port
    script: socket.socket  # the command starts when this is closed


class Handover:
    def __init__(self, ports: Sequence[int]) -> None:
        self._ports = ports
        self._name = secrets.token_hex(16)

    def wrap(self, python: str, argv: Sequence[str]) -> list[str]:
        """A command line that hands over the listeners, then runs `argv`."""
        ports = " ".join(map(str, self._ports))
        script = f'"$0" -I -S -c "$1" {SOCKETS}/{self._name} {ports} </dev/null; shift; exec "$@"'
        return ["/bin/sh", "-c", script, python, _SCRIPT, *argv]

    @contextmanager
    def listening(self, folder: Path) -> Iterator[socket.socket]:
        """For one command, which must see `folder` at `SOCKETS`."""
        with ExitStack() as stack:
            door = stack.enter_context(socket.socket(socket.AF_UNIX))
            descriptor = os.open(folder, os.O_PATH)
            stack.callback(os.close, descriptor)
            # Through the descriptor, since a socket's path may be only about 100 bytes long.
            door.bind(f"/proc/self/fd/{descriptor}/{self._name}")
            stack.callback((folder / self._name).unlink, missing_ok=True)
            door.listen(1)
            yield door

    async def receive(self, door: socket.socket, stack: ExitStack) -> Handed | None:
        """None if the script failed. `stack` closes what was received."""
        await readable(door.fileno())
        with door:
            script = stack.enter_context(door.accept()[0])
        await readable(script.fileno())
        _, descriptors, _, _ = socket.recv_fds(script, bufsize=1, maxfds=len(self._ports) + 1)
        if not descriptors:
            return None
        network, *others = descriptors
        stack.callback(os.close, network)
        listeners = [stack.enter_context(socket.socket(fileno=descriptor)) for descriptor in others]
        return Handed(network, dict(zip(self._ports, listeners, strict=True)), script)
