"""Follows a guide as its reader would: block by block, in order, with none left out.

In a block, `…` stands for any text within a line, and alone on a line for any number of lines. A `chat` block is a
list of turns, each with its speaker in the first ten columns.
"""

import asyncio
import re
import shlex
import subprocess
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from tests.fakes.forks import fork_steerbot
from tests.rig import clean_environment

ROOT = Path(__file__).parents[2]
_SPEAKER_COLUMNS = 10
_TYPED = re.compile(r"‹(.*?)›")


@dataclass
class Step:
    kind: str  # a block's language, or a turn's speaker
    text: str


def steps_of(markdown):
    for block in MarkdownIt().parse(markdown):
        if block.type == "fence" and block.info == "chat":
            yield from _turns(block.content)
        elif block.type in ("fence", "code_block"):
            yield Step(block.info, block.content)


def _turns(text):
    for turn in re.split(r"\n(?=\S)", text.strip()):
        lines = [line[_SPEAKER_COLUMNS:] for line in turn.splitlines()]
        yield Step(turn[:_SPEAKER_COLUMNS].strip(), "\n".join(lines))


def fits(promised, shown):
    """Blank lines, and the width of a gap, do not count."""

    def lines(text):
        return [" ".join(line.split()) for line in text.splitlines() if line.strip()]

    def pattern(line):
        return r"(?:.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"

    return bool(re.fullmatch("".join(map(pattern, lines(promised))), "".join(f"{line}\n" for line in lines(shown))))


def as_shown(post):
    return "\n".join([post.text, " ".join(f"[{label}]" for label in post.buttons)])


def _run_here(*command, **options):
    return subprocess.run(command, env=clean_environment(), **options)


class Reader:
    """`own` maps the guide's example addresses, ids and tokens to the test's."""

    def __init__(self, name, scene, own):
        markdown = (ROOT / "docs/guides" / f"{name}.md").read_text()
        assert not [example for example in own if example not in markdown]
        examples = re.compile("|".join(map(re.escape, own)))
        self._steps = deque(steps_of(examples.sub(lambda found: own[found[0]], markdown)))
        self._scene, self._chat = scene, scene.stage
        self.thread = self.message = self.post = None

    @property
    def is_done(self):
        return not self._steps

    def takes(self, *kinds):
        step = self._steps.popleft()
        assert step.kind in kinds, f"The test expects {' or '.join(kinds)}, but the guide goes on with {step}"
        return step

    def saves(self, name):
        """Adds the next block to that file."""
        with (self._scene.folder / name).open("a") as file:
            file.write(self.takes("toml" if name.endswith(".toml") else "ini").text)

    def reads(self, output):
        promised = _TYPED.sub("", self.takes("text").text)
        assert fits(promised, output), f"The guide promises:\n{promised}\nThe output is:\n{output}"

    def steerbot_words(self):
        """The arguments that the next block's `make run` gives to steerbot."""
        make, *words = shlex.split(self.takes("sh").text)
        assert make == "make"
        dry_run = [make, "--silent", "--dry-run", "--old-file=.venv/.run", *words]
        recipe = subprocess.check_output(dry_run, cwd=ROOT, env=clean_environment())
        program, *arguments = shlex.split(recipe.decode())
        assert program == ".venv/bin/steerbot"
        return arguments

    async def runs_steerbot(self):
        """Types the answers that are marked in the block after the command, and expects the rest as output."""
        words = self.steerbot_words()
        typed = "".join(f"{answer}\n" for answer in _TYPED.findall(self._steps[0].text))
        process = await fork_steerbot(*words, **self._place(), stdin=subprocess.PIPE, stderr=subprocess.STDOUT)
        output, _ = await process.communicate(typed.encode())
        self.reads(output.decode())
        assert process.returncode == 0

    async def starts_steerbot(self):
        with (self._scene.folder / "log").open("ab") as log:
            self._scene.process = await fork_steerbot(*self.steerbot_words(), **self._place(), stdout=log, stderr=log)
        await self._chat.ready()

    def _place(self):
        return {"env": clean_environment() | self._scene.env, "cwd": self._scene.folder}

    async def runs_shell(self, run=_run_here):
        """Returns the output."""
        command = ("bash", "-e", "-c", self.takes("sh").text)
        options = {"cwd": self._scene.folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = await asyncio.to_thread(run, *command, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    async def acts(self):
        """A person's turn. A mention opens a thread; a press or a reaction goes to the post that was seen last."""
        step = self.takes("alice", "bob")
        person = step.kind
        if pressed := re.fullmatch(r"\(presses (.*)\)", step.text):
            await self._chat.click(self.post, pressed[1], person)
        elif reacted := re.fullmatch(r"\(reacts (.*)\)", step.text):
            await self._scene.receipt(self.post, reacted[1])
            await self._chat.react(self.post, reacted[1], person)
        elif step.text.startswith("@steerbot "):
            self.message = await self._chat.mention(step.text.removeprefix("@steerbot "), person)
            self.thread = self.message.thread
        else:
            self.message = await self._chat.say(self.thread, step.text, person)

    async def sees(self):
        """The bot's turn: a post in the thread, or its reaction to the last message."""
        promised = self.takes("steerbot").text
        if reacted := re.fullmatch(r"\(reacts (.*)\)", promised):
            await self._scene.receipt(self.message, reacted[1])
            return

        def fitting():
            return [post for post in self._chat.posts(self.thread) if fits(promised, as_shown(post))]

        try:
            self.post = (await self._chat.until(fitting))[-1]
        except TimeoutError:
            shown = "\n---\n".join(map(as_shown, self._chat.posts(self.thread)))
            raise AssertionError(f"The guide promises:\n{promised}\nThe thread shows:\n{shown}") from None
