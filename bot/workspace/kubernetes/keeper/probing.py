"""What a pod can tell the bot about its own confinement. All its containers have the same network and rights."""

import asyncio
import os
import re
import socket
from pathlib import Path

from bot.concurrency import in_own_thread
from bot.workspace.kubernetes.contract import Inspection

_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")


async def reaches(host: str, port: int, seconds: float) -> bool:
    """In a thread, since a busy event loop would take an answer that it saw late for none."""
    try:
        (await in_own_thread(lambda: socket.create_connection((host, port), seconds))).close()
    except OSError:
        return False
    return True


async def listen() -> int:
    """For another pod to try. Returns the port."""
    server = await asyncio.start_server(lambda _, writer: writer.close(), os.environ["POD_IP"])
    return int(server.sockets[0].getsockname()[1])


async def inspect() -> Inspection:
    """A cluster's admission rules can change a pod from what was asked for."""
    status = await asyncio.to_thread(Path("/proc/self/status").read_text)
    resolver = await asyncio.to_thread(Path("/etc/resolv.conf").read_text)
    rights = {
        "root's rights": os.getuid() == 0,
        "capabilities": not re.search(r"^CapEff:\s+0+$", status, re.MULTILINE),
        "a service account's token": await asyncio.to_thread(_TOKEN.exists),
    }
    return Inspection(
        pod_address=os.environ["POD_IP"],
        node_address=os.environ["NODE_IP"],
        name_server=next(iter(re.findall(r"^nameserver\s+(\S+)", resolver, re.MULTILINE)), ""),
        api_service=(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])),
        rights=[name for name, is_held in rights.items() if is_held],
    )
