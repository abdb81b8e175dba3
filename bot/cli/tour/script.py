"""The tour's model, which writes its words one by one and makes the same calls whatever it is told."""

import asyncio
import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bot.cli.tour.board import TOKEN_NAME
from bot.core.drafts import Delta
from bot.models.base import Json, Reply, Request, Usage

TASK = "Write a greeting and publish it."
LONG_COMMAND = "sleep 600"
_WORD_SECONDS = 0.15
_WORD_SECONDS_IN_A_PIPE = 0.005
_GUIDANCE = re.compile(r"GUIDANCE\]: (.*)")
# It has no end, so whenever the steer comes, it comes in mid-sentence.
_RAMBLING = (
    "That greeting is rather plain, so I am going to make it much longer, beginning with a few words on the history of "
    "greetings, from the bow and the handshake to the telegram and the postcard, and going on to the weather, which "
    "deserves a paragraph for each season, and then to the health of the reader, of the reader's family and of any "
    "pets, after which it would be rude not to say it all again in French, in Finnish and in Latin, with footnotes, "
    "and since nobody has typed anything to stop me I may as well add a poem, an index, and a list of all the"
)
_READ = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())"
_WRITE = (
    "import sys, urllib.request as web; "
    'post = web.Request(sys.argv[1], sys.stdin.buffer.read(), {"Content-Type": "text/plain"}); '
    "print(web.urlopen(post).read().decode())"
)


@dataclass(frozen=True, slots=True)
class Step:
    words: str
    tool: str
    arguments: Json


_DRAFT = Step("I will start with a draft.", "write_file", {"path": "greeting.txt", "content": "Hello!\n"})
_REWRITE = Step("I have read that, and will put it in.", "write_file", {"path": "greeting.txt"})
_ASK = Step("", "decide", {"question": "Where should it go? (scripted)", "options": ["Staging", "Production"]})
_WAIT = Step("Now I will wait for replies.", "shell", {"command": LONG_COMMAND})


def steps_with_board(python: str, url: str) -> list[Step]:
    notices = f"{url}/notices"
    read = shlex.join([python, "-c", _READ, notices])
    write = shlex.join([python, "-c", _WRITE, notices])
    return [
        _DRAFT,
        _REWRITE,
        _ASK,
        Step("First I will read the board.", "shell", {"command": read}),
        Step("Now I will post to it.", "shell", {"command": f"env | grep ^{TOKEN_NAME}=; {write} < greeting.txt"}),
        _WAIT,
    ]


def steps_without_board() -> list[Step]:
    publish = Step("Now I will publish it.", "shell", {"command": "cp greeting.txt published.txt", "outside": True})
    return [_DRAFT, _REWRITE, _ASK, publish, _WAIT]


class ScriptedModel:
    name = "scripted"

    def __init__(self) -> None:
        self.steps: Sequence[Step] = steps_without_board()
        self.is_watched = False  # so it writes at a pace that can be read
        self.is_rambling = asyncio.Event()
        self.rambled = ""  # as far as it has got

    async def window(self) -> int:
        return 1_000_000

    async def reply(self, request: Request) -> Reply:
        try:
            return await self._next_step(request)
        except asyncio.CancelledError:
            request.on_delta(Delta("end"))  # or the next reply would go on in the same line
            raise

    async def _next_step(self, request: Request) -> Reply:
        number = sum(message["role"] == "assistant" for message in request.messages)
        if number >= len(self.steps):
            return Reply({"role": "assistant", "content": "That is the end of the script."}, Usage(cost=0))
        step = self.steps[number]
        if step is _REWRITE:
            if request.messages[-1]["role"] == "tool":
                await self._ramble(request)
            content = f"Hello!\n(Steered: {_guidance_in(request)})\n"
            step = replace(step, arguments=step.arguments | {"content": content})
        for word in _words_of(step.words):
            await self._write(word, request)
        function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        call = {"id": f"call{number}", "type": "function", "function": function}
        return Reply({"role": "assistant", "content": step.words, "tool_calls": [call]}, Usage(cost=0))

    async def _ramble(self, request: Request) -> None:
        """Until a steer cuts it off."""
        self.rambled = ""
        self.is_rambling.set()
        for word in _words_of(_RAMBLING):
            self.rambled += word
            await self._write(word, request)
        await asyncio.Event().wait()

    async def _write(self, word: str, request: Request) -> None:
        request.on_delta(Delta("text", word))
        await asyncio.sleep(_WORD_SECONDS if self.is_watched else _WORD_SECONDS_IN_A_PIPE)


def _words_of(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)


def _guidance_in(request: Request) -> str:
    said = "\n".join(str(message["content"]) for message in request.messages if message["role"] == "user")
    return "; ".join(_GUIDANCE.findall(said))
