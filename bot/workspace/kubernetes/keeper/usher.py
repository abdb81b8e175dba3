"""The first process of each container in which a pod's commands run. It starts what the keeper hands it.

It runs on whatever Python the image has (3.8 or newer). Each process that it starts adopts its own orphans, so any
other child belongs to one that has ended, and is killed. When the keeper goes, this exits, and the kernel kills all.
"""

from __future__ import annotations

import array
import json
import os
import select
import socket

from bot.workspace import executor

DOOR = "door"  # the keeper's socket, in this container's folder
HANDED = 5  # descriptors: the request, the control socket, and the three standard streams


def serve(keeper: socket.socket) -> None:
    deaths = executor.take_charge()
    controls: dict[int, int] = {}  # by process id. A byte or the end of one asks for a kill; the exit code goes back.
    while True:
        ready = select.select([keeper.fileno(), deaths, *controls.values()], [], [])[0]
        for pid, control in controls.items():
            if control in ready:
                executor.kill(pid)
        if deaths in ready:
            os.read(deaths, executor.MAX_CHUNK)
            for pid in list(filter(executor.has_ended, controls)):
                control = controls.pop(pid)
                _report(control, executor.finish(pid, spared=controls.keys()))
        if keeper.fileno() in ready:
            handed = _receive(keeper)
            if len(handed) != HANDED:
                return
            controls.update(_start(*handed))


def _receive(keeper: socket.socket) -> list[int]:
    descriptors = array.array("i")
    room = socket.CMSG_SPACE(HANDED * descriptors.itemsize)
    for _, _, packed in keeper.recvmsg(1, room, socket.MSG_CMSG_CLOEXEC)[1]:
        descriptors.frombytes(packed)
    return list(descriptors)


def _start(request: int, control: int, *streams: int) -> dict[int, int]:
    try:
        pid = os.fork()
        if not pid:
            executor.become(lambda: _run(request), streams)
    except OSError:
        _report(control, executor.CANNOT_START)
        return {}
    finally:
        for descriptor in (request, *streams):
            os.close(descriptor)
    return {pid: control}


def _run(request: int) -> None:
    argv, cwd, given = json.loads(os.pread(request, os.fstat(request).st_size, 0))
    of_image = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    os.chdir(cwd)
    os.execve(argv[0], argv, {**of_image, **given})


def _report(control: int, exit_code: int) -> None:
    try:
        os.write(control, bytes([exit_code]))
    except OSError:  # the keeper no longer asks
        return
    finally:
        os.close(control)


def main(folder: str) -> None:
    keeper = socket.socket(socket.AF_UNIX)
    keeper.connect(f"{folder}/{DOOR}")
    serve(keeper)
