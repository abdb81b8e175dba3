"""How long it takes to make a run's Details, from reading the journal to the finished page."""

import json
import tempfile
from pathlib import Path
from time import perf_counter, process_time

from benchmarks.bots import expect
from benchmarks.report import Figure
from bot.audit.details import details_page
from bot.audit.trail import Trail
from bot.config.secrets import Masker
from bot.core import events as e
from bot.core.clock import SystemClock
from bot.core.effects import Effect
from bot.core.inputs import Person, ThreadRef
from bot.core.policy import Policy
from bot.core.state import MAIN
from bot.store.sqlite import SqliteJournal
from bot.store.thread import StoredThread

_THREAD = ThreadRef("slack", "C0BENCH:1.0", "C0BENCH")
_LINE = "tests/test_shop.py::test_total[<1.5> & more] PASSED\n"
_SOURCE = "".join(f"    total += price({number})\n" for number in range(40))
_MASK = Masker({f"TOKEN_{number}": f"a-secret-of-some-length-{number}" for number in range(5)})


def _step(number):
    """Every third is an edit. The others are commands, one in ten of them with the longest result that is kept."""
    id = f"c{number}"
    tool, arguments, result = "shell", {"command": "pytest -v"}, _LINE * (570 if number % 10 == 0 else 60)
    if number % 3 == 0:
        tool, result = "edit_file", "Replaced 1 match."
        arguments = {"path": "shop.py", "old": _SOURCE, "new": _SOURCE.replace("7", "8")}
    return (
        e.ModelReplied(MAIN, {"role": "assistant", "content": "Now the next part of it."}),
        e.Spent(MAIN, 10_000, 100, 0.01, 1),
        e.CallPlanned(id, MAIN, tool, json.dumps(arguments), "shop.py"),
        e.CallStarted(id, Effect.REVERSIBLE),
        e.CallFinished(id, "ok", result),
    )


async def details(bench):
    for steps, limit in ((bench.size(200, 20), 0.5), (bench.size(2_000, 200), None)):
        with tempfile.TemporaryDirectory(prefix="steerbot-bench-") as folder:
            async with SqliteJournal.open(Path(folder), temporary=True) as journal:
                thread = StoredThread(_THREAD, journal, Policy(), SystemClock(), str)
                await thread.record(e.RunStarted("run", Person("U0ALICE", "alice"), 0))
                for number in range(steps):
                    await thread.record(*_step(number))
                began, cpu_before = perf_counter(), process_time()
                page = await details_page(journal, Trail.of("run", _THREAD, await journal.records(_THREAD.key)), _MASK)
                seconds, cpu = perf_counter() - began, process_time() - cpu_before
        expect(page.count(b"<details") == steps, "the page lacks calls")
        yield Figure(f"Details of a run of {steps:,} steps", seconds, "ms", limit, cpu=cpu)
