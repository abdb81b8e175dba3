"""What every journal promises."""

import asyncio
import random
import string
from dataclasses import replace
from math import inf
from pathlib import Path

import pytest

from bot.core import events as e
from bot.core.errors import PositionConflict, RecordRefused
from bot.core.inputs import Person, ThreadRef
from bot.core.policy import Spending
from bot.core.posts import Block, Post
from bot.core.state import MAIN, Summary
from bot.store.journal import AlreadyOwned, Append, ValueLost
from bot.store.ledger import Selection, Usage
from tests.store.conftest import REF, on_both, opened

pytestmark = on_both

ALICE = Person("U1", "Alice")
IDLE = Summary("idle", None, "")
DAY = 86_400
NOON = 1_800_014_400.125  # on 2027-01-15
HERE = ThreadRef("test", "here", "c")
ODD = "nul \0 half \ud83d escape \ufdd00041 quote ' \" \\u0000 $1 ?1 %s 🙂"


def noise(length, alphabet=string.ascii_lowercase):
    """It does not compress."""
    return "".join(random.Random(length).choices(alphabet, k=length))


def said(text, id="m", by=ALICE):
    return e.MessageReceived(id, by, text, NOON, "task", source=id)


async def write(journal, ref, *events, at=NOON, run="", summary=IDLE):
    records = [e.Record(at, run, event) for event in events]
    await journal.append(Append(ref, len(await journal.records(ref.key)), records, summary))
    return records


async def remember(journal, *texts):
    """Each in a thread of its own, the first being the oldest."""
    for number, text in enumerate(texts):
        await write(journal, ThreadRef("test", str(number), "c"), said(text), at=NOON + number)


async def recalled(journal, words, channels=("c",)):
    return [found.text for found in await journal.recall(words, HERE, channels, 10)]


async def test_threads_are_found_by_status_time_deadline_topic_and_message(journal):
    old, waiting, other = (ThreadRef("test", id, channel) for id, channel in ("ac", "bc", "cd"))
    await write(journal, old, said("hello", id="m1"), at=NOON - DAY)
    await write(journal, old, e.CaughtUp(NOON))  # which is no activity
    await write(journal, waiting, e.ModeSet("queue"), summary=Summary("live", NOON + 60, "shop"))
    await write(journal, other, e.ModeSet("queue"), at=NOON + 1, summary=Summary("live", NOON + 90, "shop"))

    assert await journal.threads("test", "live") == await journal.threads_about("shop") == [other, waiting]
    assert await journal.threads("test", "idle", before=NOON - 1) == [old]
    assert await journal.threads("test", "live", after=NOON, before=inf) == [other]
    assert await journal.live_threads_in("test", "c") == await journal.threads_due("test", NOON + 60) == [waiting]
    assert [await journal.next_deadline("test", NOON + later) for later in (0, 60, 90)] == [NOON + 60, NOON + 90, None]
    assert sorted(await journal.channels("test")) == ["c", "d"] and await journal.channels("other") == []
    assert await journal.thread_of("test", "m1") == old and await journal.thread_of("other", "m1") is None
    assert (await journal.load(old)).active_at == NOON - DAY

    await journal.remove(old)
    assert not await journal.has_thread(old) and await journal.has_thread(other)
    assert await journal.thread_of("test", "m1") is None and await recalled(journal, "hello") == []


async def test_any_text_and_time_comes_back_as_it_was(journal):
    long = e.Told(MAIN, ODD * 100)
    records = await write(journal, REF, said(ODD.replace("\ud83d", "")), e.Remembered((ODD,)), long, at=0.1 + 0.2)
    assert await journal.records(REF.key) == records
    loaded = await journal.load(REF)
    assert (loaded.state.memories, loaded.position, loaded.active_at) == ((ODD,), 3, 0.1 + 0.2)
    assert loaded.state.contexts[MAIN].history[-1]["content"] == ODD * 100


async def test_a_long_topic_message_id_or_entry_name_is_still_found(journal):
    name = noise(20_000)
    await write(journal, REF, said("hello", id=name), summary=Summary("live", None, name))
    await journal.put_entries({("hooks", name): "seen"})
    assert await journal.threads_about(name) == [await journal.thread_of("test", name)] == [REF]
    assert await journal.entry("hooks", name) == "seen"


@pytest.mark.parametrize("fault", ["not a number", "stale", "early"])
async def test_an_append_that_cannot_be_stored_fails_no_other_in_its_write(journal, fault):
    refs = [ThreadRef("test", id, "c") for id in "abc"]
    await write(journal, refs[1], e.ModeSet("steer"))

    async def append(ref, position=0, event=None):
        await journal.append(Append(ref, position, [e.Record(NOON, "", event or e.ModeSet("queue"))], IDLE))

    odd = {"not a number": (1, e.CaughtUp(inf)), "stale": (0,), "early": (2,)}[fault]
    outcomes = await asyncio.gather(append(refs[0]), append(refs[1], *odd), append(refs[2]), return_exceptions=True)
    expected = RecordRefused if fault == "not a number" else PositionConflict
    assert list(map(type, outcomes)) == [type(None), expected, type(None)]
    assert [(await journal.load(ref)).state.mode for ref in refs] == ["queue", "steer", "queue"]


async def test_a_platform_has_one_owner_at_a_time(journal, tmp_path, store_url):
    async with opened(tmp_path, store_url) as other:
        async with journal.own("slack"), other.own("discord"):
            with pytest.raises(AlreadyOwned):
                async with other.own("slack"):
                    pass
        async with other.own("slack"):
            await write(other, ThreadRef("slack", "1", "c"), e.ModeSet("queue"))
    assert await journal.channels("slack") == ["c"]


async def test_the_ledger_adds_up_by_day_person_and_model_and_outlives_its_threads(journal):
    bob = ThreadRef("test", "2", "D")
    began = [e.RunStarted("ab1", ALICE, NOON), e.RunPrepared("big", None)]
    await write(journal, REF, *began, run="ab1")
    await write(journal, REF, e.Spent(MAIN, 100, 10, 0.5, 1, cached_tokens=40), run="ab1")
    await write(journal, REF, e.Spent(MAIN, 100, 10, 0.25, 1), e.Spent(MAIN, 7, 1, None, 1, model="small"), run="ab1")
    await write(journal, REF, e.Spent(MAIN, 1, 1, 2, 1), e.RunEnded("stopped", ""), run="ab1", at=NOON + DAY / 2)
    await write(journal, bob, e.RunStarted("a%2", Person("U2", "Bob"), NOON), run="a%2", at=NOON + DAY)

    async def runs(prefix="", outcome="", **selection):
        return [run for run, _ in await journal.runs(prefix, 10, Selection(**selection), outcome)]

    assert await journal.runs("a", 1) == [("a%2", bob)] and await runs() == ["a%2", "ab1"]
    assert await runs("a%") == await runs(outcome="live") == await runs(channel="TEST:d") == ["a%2"]
    assert await runs(outcome="stopped") == await runs(person="aLiCe") == await runs(until=NOON + 1) == ["ab1"]

    await journal.remove(REF)
    assert await runs() == ["a%2"]
    assert await journal.usage(Selection(person="u1", until=NOON)) == [
        Usage("2027-01-15", "test:c", "U1", "Alice", "big", 200, 40, 20, 0, 0.75),
        Usage("2027-01-15", "test:c", "U1", "Alice", "small", 7, 0, 1, 8, 0),
    ]
    assert [(row.day, row.dollars) for row in await journal.usage(Selection(since=NOON))] == [("2027-01-16", 2)]
    assert await journal.spent_today(NOON) == Spending(0.75, 8) and await journal.spent_today(0) == Spending(0, 0)
    assert [await journal.spent_in_channel(ref, NOON) for ref in (REF, bob)] == [0.75, 0]


async def test_an_append_that_nobody_waits_for_any_more_holds_up_no_other(journal):
    records = [e.Record(NOON, "", e.ModeSet("queue"))]
    abandoned, awaited = (journal.append(Append(ref, 0, records, IDLE)) for ref in (REF, HERE))
    abandoned.cancel()
    await asyncio.wait_for(awaited, 30)
    assert await journal.records(HERE.key) == records


async def test_marks_only_advance_and_entries_expire(journal):
    for at in (NOON, NOON - 1):
        await journal.advance_mark("caught up", at)
    assert (await journal.mark("caught up"), await journal.mark("other")) == (NOON, None)

    await journal.put_entries({})
    await journal.put_entries({("s", "a"): "old", ("s", "é'"): "kept", ("t", "a"): "apart"})
    await journal.put_entries({("s", "a"): "new"}, durable=True)
    assert await journal.entries("s") == {"a": "new", "é'": "kept"}
    assert [await journal.entry("s", "a", max_age=age) for age in (inf, 60, -1)] == ["new", "new", None]
    await journal.remove_entry("s", "a")
    await journal.remove_old_entries("s", max_age=inf)
    assert await journal.entries("s") == {"é'": "kept"}
    await journal.remove_old_entries("s", max_age=-1)
    assert (await journal.entries("s"), await journal.entries("t")) == ({}, {"a": "apart"})


@pytest.mark.parametrize("size", [0, 2**20, 2 * 2**20 + 1])
async def test_a_value_and_an_upload_of_any_size_come_back_and_go_with_their_thread(journal, size):
    data = random.randbytes(size)
    key = await journal.save_value(REF, data)
    assert await journal.save_value(REF, data) == key and await journal.value(REF, key) == data
    upload = await journal.save_upload(REF, "report.bin", data)
    copy = await journal.local_copy(REF, upload)
    assert Path(copy.path).read_bytes() == data and replace(copy, path=upload.path) == upload

    await journal.remove(REF)
    assert not Path(copy.path).exists() and not Path((await journal.local_copy(REF, upload)).path).exists()
    with pytest.raises(ValueLost):
        await journal.value(REF, key)


async def test_recall_finds_stems_phrases_parts_of_paths_and_other_scripts(journal):
    texts = [
        "The deploys failed.",
        "see src/billing/retry_limit.py",
        "Café ÜBER Привет",
        "東京リージョン",
        "to be or not",
    ]
    await remember(journal, *texts)
    sought = ["deploy failing", "retry limit billing", "cafe über привет", "東京", '"not to be" OR "to be"']
    assert [await recalled(journal, words) for words in sought] == [[text] for text in texts]
    assert await recalled(journal, '"failed deploys"') == await recalled(journal, "京東") == []
    assert await recalled(journal, "deploy", channels=["other"]) == []
    for syntax in ("", "' & | ! <-> :* \\", '" NEAR( ^', "\0 \ud83d", "\u0301"):
        assert await recalled(journal, syntax) == []


async def test_recall_prefers_all_the_words_and_then_the_rarer_one(journal):
    await remember(journal, "certificate and disk", "certificate expired", *(["the disk filled"] * 4))
    assert await recalled(journal, "disk certificate") == ["certificate and disk"]
    assert (await recalled(journal, "disk expired unknown"))[0] == "certificate expired"


async def test_recall_follows_edits_withdrawals_and_deletions(journal):
    answer = e.PostQueued("p", Post("answer", (Block("markdown", "word answered"),)))
    await write(journal, REF, *(said(f"word {id}", id) for id in ("edited", "withdrawn", "deleted")), answer)
    changes = e.MessageEdited("edited", "word anew", NOON), e.MessageMoved("withdrawn", "withdrawn")
    await write(journal, REF, *changes, e.MessageDeleted("deleted"))
    assert sorted(await recalled(journal, "word")) == ["word anew", "word answered"]
    assert await recalled(journal, "edited") == []
    assert await journal.recall("word", HERE, ["c"], 10, without=[REF.key]) == []


async def test_a_huge_text_or_word_is_stored_and_recalled_by_the_part_that_matches(journal):
    word = noise(50_000)
    filler = noise(1_500_000, string.ascii_lowercase + " " * 4)
    await remember(journal, f"needle\0{word}", f"{filler[:9_000]} the Thimbles were lost {filler}")
    assert await recalled(journal, word) == await recalled(journal, "needle") == [f"needle {word}"]
    [quote] = await recalled(journal, "thimble")
    assert "the Thimbles were lost" in quote and quote[0] == quote[-1] == "…" and len(quote.split()) == 64
