"""What it costs to bring a DM back into memory that once held many screenshots and long outputs."""

import asyncio
import base64
import json
import os
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import psutil

from benchmarks.bots import expect
from benchmarks.report import Figure
from bot.core import events as e
from bot.core.clock import SystemClock
from bot.core.inputs import Attachment, Person, ThreadRef
from bot.core.policy import Policy
from bot.core.posts import Block, Post
from bot.core.state import MAIN
from bot.store.sqlite import SqliteJournal
from bot.store.thread import StoredThread

_DM = ThreadRef("slack", "D0ALICE", "D0ALICE", direct=True)
_ALICE = Person("U0ALICE", "alice")
_SCREENSHOT_BYTES = 3_700_000  # about the largest that is kept as it is
_OUTPUT = "a line of a build's output\n" * 1_100
_RUNS_IN_CONTEXT = 30  # between compactions, at about 12,000 tokens each


def _stored(journal):
    return StoredThread(_DM, journal, Policy(), SystemClock(), str)


def _run(number, image):
    """A screenshot, a command with a long output, and an answer."""
    id = str(number)
    call = {"id": id, "type": "function", "function": {"name": "shell", "arguments": '{"command": "make"}'}}
    return (
        e.MessageReceived(id, _ALICE, "What is wrong?", 0, "task", id, files=(Attachment("shot.png", "", 0),)),
        e.RunStarted(id, _ALICE, 0),
        e.FilesSaved(id, "[Attached: shot.png]", (image,)),
        e.Told(MAIN, "alice: What is wrong?", (id,)),
        e.ModelReplied(MAIN, {"role": "assistant", "content": "", "tool_calls": [call]}),
        e.Spent(MAIN, 1_000, 10, 0.01, 1),
        e.CallPlanned(id, MAIN, "shell", call["function"]["arguments"], "make", id),
        e.CallFinished(id, "ok", _OUTPUT),
        e.ModelReplied(MAIN, {"role": "assistant", "content": "The build."}),
        e.Spent(MAIN, 1_000, 10, 0.01, 1),
        e.PostQueued(id, Post("answer", (Block("markdown", "The build."),))),
        e.RunEnded("completed", "The build."),
        e.PageSent(id, f"answer {id}", 0, last=True),
        e.CardClosed(id),
    )


async def _fill(folder, count):
    async with SqliteJournal.open(folder, temporary=True) as journal:
        thread = _stored(journal)
        # A load opens no image, so one serves for all, and the disk is spared 10 GB.
        image = await thread.images.save(
            f"data:image/png;base64,{base64.b64encode(os.urandom(_SCREENSHOT_BYTES)).decode()}"
        )
        for number in range(count):
            if (count - number) % _RUNS_IN_CONTEXT == 0:
                await thread.record(e.Compacted(MAIN, _OUTPUT))
            await thread.record(*_run(number, image))


async def _reload(folder):
    """The time, and the most memory that it added."""
    async with SqliteJournal.open(folder) as journal:
        thread = _stored(journal)
        before = psutil.Process().memory_info().rss
        began = perf_counter()
        await thread.load()
        seconds = perf_counter() - began
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return seconds, int(peak.split()[1]) * 1024 - before, thread.state.runs_started


async def reloading(bench):
    for count, limits in ((bench.size(200, 20), (0.2, 50 << 20)), (bench.size(2_000, 200), (None, None))):
        with tempfile.TemporaryDirectory(prefix="steerbot-bench-") as folder:
            await _fill(Path(folder), count)
            fresh = await asyncio.create_subprocess_exec(
                sys.executable, "-m", __name__, folder, stdout=asyncio.subprocess.PIPE
            )
            seconds, memory, runs = json.loads((await fresh.communicate())[0])
        expect(runs == count, "the thread did not load whole")
        label = f"Reloading a DM that once held {count:,} screenshots and long outputs"
        yield Figure(f"{label}: time", seconds, "s", limits[0])
        yield Figure(f"{label}: memory", memory, "MB", limits[1])


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_reload(Path(sys.argv[1])))))
