import asyncio
import random

import pytest

from bot.core.errors import RecordRefused
from bot.core.shelf import MAX_ITEM_BYTES
from tests.store.conftest import on_both, opened

pytestmark = on_both


async def test_items_come_back_by_scope_and_name_until_they_are_removed(journal):
    shelf = journal.shelf
    large = random.randbytes(2 * 2**20 + 1)
    for scope, name, data in [("a.1", "x", b"old"), ("a.1", "x", large), ("a.1", "..", b""), ("a/%", "\0é", b"1")]:
        await shelf.put(scope, name, data)
    assert await shelf.get("a.1", "x") == large
    assert await shelf.get("a.1", "..") == b""
    assert await shelf.get("a/%", "x") is None
    assert await shelf.sizes("a.1") == {"x": len(large), "..": 0}
    assert await shelf.sizes("a/%") == {"\0é": 1}
    assert [await shelf.scopes(prefix) for prefix in ("", "a/", "_")] == [["a.1", "a/%"], ["a/%"], []]

    await shelf.remove("a/%", ["\0é", "never there"])
    assert await shelf.scopes("") == ["a.1"]
    await shelf.clear("a.1")
    assert await shelf.scopes("") == [] and await shelf.sizes("a.1") == {}


async def test_of_those_who_add_one_name_at_once_exactly_one_succeeds(journal, tmp_path, store_url):
    async with opened(tmp_path, store_url) as other:
        items = [bytes([number]) * (2**20 + 1) for number in range(4)]
        shelves = [journal.shelf, other.shelf] * 2
        added = await asyncio.gather(*(shelf.add("s", "n", item) for shelf, item in zip(shelves, items, strict=True)))
    assert sorted(added) == [False, False, False, True]
    assert await journal.shelf.get("s", "n") == items[added.index(True)]


async def test_an_item_past_the_limits_is_refused(journal):
    for name, data in [("n", bytes(MAX_ITEM_BYTES + 1)), ("n" * 300, b"")]:
        with pytest.raises(RecordRefused):
            await journal.shelf.put("s", name, data)
    assert await journal.shelf.scopes("") == []
