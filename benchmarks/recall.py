"""Recall from a large journal."""

import asyncio
import random
import tempfile
from itertools import accumulate
from pathlib import Path

from benchmarks.bots import expect
from benchmarks.report import Figure
from benchmarks.workspace import median
from bot.core.events import CaughtUp, MessageReceived, PostQueued, Record
from bot.core.inputs import Person, ThreadRef
from bot.core.posts import Post, plain
from bot.core.state import Summary
from bot.store.journal import Append
from bot.store.sqlite import SqliteJournal

ROWS, QUICK_ROWS = 1_000_000, 10_000
ROWS_A_THREAD = 20  # of which a task and its answer are indexed


async def fill(journal, threads):
    """Words are as unevenly common as a language's. Half of the threads are in one channel."""
    chance = random.Random(threads)
    words = [f"w{number}x" for number in range(30_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def append(number):
        task, answer = (" ".join(chance.choices(words, cum_weights=weights, k=length)) for length in (30, 150))
        events = [MessageReceived("m", Person("U", "Ada"), task, 0, "task"), *[CaughtUp(0)] * (ROWS_A_THREAD - 2)]
        events.append(PostQueued("p", Post("answer", (plain(answer),))))
        ref = ThreadRef("slack", str(number), "busy" if number % 2 else f"C{number % 100}")
        return journal.append(
            Append(ref, 0, [Record(number, "", event) for event in events], Summary("idle", None, ""))
        )

    for start in range(0, threads, 500):
        await asyncio.gather(*map(append, range(start, start + 500)))


async def recall(bench):
    with tempfile.TemporaryDirectory() as folder:
        async with SqliteJournal.open(Path(folder), temporary=True) as journal:
            await fill(journal, bench.size(ROWS, QUICK_ROWS) // ROWS_A_THREAD)
            async for figure in recalls(journal, f"{bench.size(ROWS, QUICK_ROWS):,} rows"):
                yield figure


async def recalls(journal, where):
    queries = {
        "two rare words": "w2000x w900x",
        "the three commonest words": "w0x w1x w2x",
        "a sentence that no thread has all of": "w0x w3x w7x w40x w300x w5000x w20000x absent",
    }
    for label, words in queries.items():

        async def ask(words=words):
            expect(await journal.recall(words, ThreadRef("slack", "", "busy"), ["busy"], 40), "nothing is found")

        figure = await median(f"Recalling {label} from {where}", ask, rounds=9)
        yield Figure(figure.label, figure.value, "ms", limit=0.05)
