"""Calls between the bot and a pod, neither of which can rely on the other."""

import asyncio
import random

import pytest

from bot.workspace.base import FileTooLargeError, Found, MatchingLine, OversizedFile, SandboxLost, WorkspaceError
from bot.workspace.kubernetes import link as links
from bot.workspace.kubernetes.link import Link, pack


def joined(handlers):
    """The bot's end, and the pod's. Bytes arrive later, and in pieces."""

    def to(name):
        def send(data):
            for start in range(0, len(data), 7):
                asyncio.get_running_loop().call_soon(ends[name].feed, data[start : start + 7])

        return send

    ends = {"bot": Link(to("pod"), {}), "pod": Link(to("bot"), handlers)}
    return ends["bot"], ends["pod"]


async def test_values_arrive_as_their_types_with_names_that_are_not_text():
    found = Found([MatchingLine("caf\udce9", 1, "x\0y"), OversizedFile("big")], has_more=True, skipped=["a/"])

    async def search(paths: tuple[str, ...]) -> object:
        assert paths == ("caf\udce9",)
        return found

    bot, _ = joined({"search": search})
    assert await bot.call("search", Found[MatchingLine | OversizedFile], ["caf\udce9"]) == found


async def test_an_error_keeps_its_kind_its_words_and_its_size():
    async def read() -> None:
        raise FileTooLargeError("a", 1234)

    with pytest.raises(FileTooLargeError, match=r"^a is too large \(1,234 bytes\)\.$") as raised:
        await joined({"read": read})[0].call("read", bytes)
    assert raised.value.size == 1234


async def test_a_cancelled_call_ends_only_when_the_pods_work_has():
    began, may_end, log = asyncio.Event(), asyncio.Event(), []

    async def run() -> None:
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            log.append("killing")
            await may_end.wait()

    call = asyncio.create_task(joined({"run": run})[0].call("run", object))
    await began.wait()
    while not log:
        call.cancel()
        await asyncio.sleep(0)
    assert not call.done()
    may_end.set()
    await asyncio.wait([call])
    assert call.cancelled()


async def test_a_cancelled_call_does_not_wait_for_a_pod_that_has_fallen_silent(monkeypatch):
    monkeypatch.setattr(links, "CANCEL_SILENCE_SECONDS", 0.01)
    bot = Link(lambda data: None, {})
    call, other = (asyncio.create_task(bot.call("run", object)) for _ in range(2))
    await asyncio.sleep(0)
    call.cancel()
    with pytest.raises(SandboxLost, match="stopped answering"):
        await other
    await asyncio.wait([call])
    assert call.cancelled()


async def test_a_reply_of_the_wrong_type_is_an_error_of_the_workspace():
    async def size() -> object:
        return {"not": "a number"}

    with pytest.raises(WorkspaceError, match="cannot read"):
        await joined({"size": size})[0].call("size", int)


@pytest.mark.parametrize("seed", range(20))
async def test_nonsense_from_a_pod_closes_its_link_and_harms_nothing_else(seed):
    chance = random.Random(seed)
    bot = Link(lambda data: None, {})
    call = asyncio.create_task(bot.call("run", object))
    await asyncio.sleep(0)
    shapes = [None, 5, [], [2, 1], [2, 1, 99, "x", 0], [1, 1], [1, {}, 0], [2, 1, 0, "x", "y"], [7, 1, 2, 3, 4, 5]]
    bot.feed(pack(chance.choice(shapes)) + chance.randbytes(50))
    with pytest.raises(SandboxLost, match="cannot read"):
        await call


async def test_what_is_too_large_to_pass_is_refused_and_the_link_goes_on(monkeypatch):
    async def read(size: int) -> bytes:
        return bytes(size)

    bot, _ = joined({"read": read})
    monkeypatch.setattr(links, "MAX_MESSAGE_BYTES", 200)
    with pytest.raises(WorkspaceError, match="At most"):
        await bot.call("read", bytes, 300)
    assert await bot.call("read", bytes, 3) == bytes(3)
