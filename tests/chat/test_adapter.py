"""An adapter that has only the simple methods gets the thriftier ones from them."""

import io

from bot.chat.adapter import Adapter, Reading, Survey
from bot.core.inputs import Attachment, ThreadRef


class Simple(Adapter):
    run = send = edit = react = None

    async def history(self, thread, since):
        return [f"{thread.id} since {since}"]

    async def missed(self, since, channels):
        return [f"{channels[0]} since {since}"]

    async def download(self, file):
        return file.name.encode()


async def test_the_simple_methods_are_enough():
    adapter = Simple()
    await adapter.download_to(Attachment("bytes", "", 5), copy := io.BytesIO())
    assert copy.getvalue() == b"bytes"
    assert await adapter.reread(ThreadRef("simple", "t", "c"), 7, ["m"]) == Reading(["t since 7"], reactions={})
    assert await adapter.survey(7, ["c"], skip=["t"]) == Survey(["c since 7"], covered=())
