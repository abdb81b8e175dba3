"""A screen for a real terminal: the input line stays usable, with the card above it and all else in the scrollback."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar, TextIO

from markdown_it import MarkdownIt
from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.cells import chop_cells
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from adapters.terminal.drafts import DraftPages
from adapters.terminal.plain import PlainScreen
from adapters.terminal.text import printable, shown_blocks
from bot.concurrency import Tasks
from bot.core.drafts import Delta
from bot.core.posts import Post

_STYLES = {"approval": "yellow", "question": "cyan", "card": "dim"}
_REDRAW_SECONDS = 0.03


class _WholeTable(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _WholeMarkdown(Markdown):
    """By default rich drops HTML, the addresses of images and the ends of long table cells."""

    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {"table_open": _WholeTable}

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = MarkdownIt("js-default").disable("image").parse(text)


class LiveScreen(PlainScreen):
    def __init__(self, stdin: TextIO, stdout: TextIO) -> None:
        super().__init__(stdin, stdout)
        self._pinned = ""
        self._draft = DraftPages()
        self._printing = Tasks()
        output = Vt100_Output.from_pty(stdout)
        output.enable_cpr = False  # replies to cursor queries could outlive the prompt and land in the shell
        self._session: PromptSession[None] = PromptSession(
            self._prompt,
            input=create_input(stdin),
            output=output,
            erase_when_done=True,
            reserve_space_for_menu=0,
        )
        self._session.app.min_redraw_interval = _REDRAW_SECONDS

    def write(self, text: str) -> None:
        if self.live:
            self._session.app.renderer.erase()
            self._session.app.invalidate()
        super().write(text)

    def pin(self, text: str) -> None:
        self._pinned = text
        self._session.app.invalidate()

    def stream(self, delta: Delta) -> None:
        for block in self._draft.add(delta):
            self._printing.spawn(self._print(Post("answer" if block.style == "markdown" else "card", (block,))))
        self._session.app.invalidate()

    async def print(self, post: Post) -> None:
        await self._print(replace(post, blocks=tuple(it for it in post.blocks if not self._draft.has_shown(it))))

    async def _print(self, post: Post) -> None:
        async with self._turn:
            if text := await asyncio.to_thread(self._render, post):
                self.write(text)

    async def read(self, enter: Callable[[str], Awaitable[None]], interrupt: Callable[[], None]) -> None:
        lines: asyncio.Queue[str | None] = asyncio.Queue()
        keys = KeyBindings()
        keys.add("c-c")(lambda _: interrupt())

        # One prompt lasts the whole chat, so that no key falls between two of them.
        @keys.add("enter")
        def _(event: KeyPressEvent) -> None:
            if (line := event.current_buffer.text).strip():
                self.note(f"> {line}")
                lines.put_nowait(line)
            event.current_buffer.reset(append_to_history=True)

        async def deliver() -> None:
            while (line := await lines.get()) is not None:
                await enter(line)

        async with asyncio.TaskGroup() as group:
            group.create_task(deliver())
            self.live = True
            try:
                with suppress(EOFError):
                    await self._session.prompt_async(
                        key_bindings=keys, handle_sigint=False, set_exception_handler=False
                    )
            finally:
                self.live = False
                lines.put_nowait(None)

    def _prompt(self) -> StyleAndTextTuples:
        room = max(self._session.output.get_size().rows - 3, 0)
        card = "".join(f"{line}\n" for line in self._pinned.expandtabs().splitlines()[:room])
        return [("", self._end_of_draft(room - card.count("\n"))), ("ansicyan", card), ("bold", "> ")]

    def _end_of_draft(self, room: int) -> str:
        """As many of its last rows as fit."""
        width = max(self._session.output.get_size().columns - 1, 2)
        rows = []
        for line in self._draft.growing[-room:] if room > 0 else ():
            rows += chop_cells(printable(line[-room * width :]).expandtabs(), width) or [""]
        return "".join(f"{row}\n" for row in rows[-room:])

    def _render(self, post: Post) -> str:
        console = Console(file=io.StringIO(), force_terminal=True, width=self._session.output.get_size().columns)
        with console.capture() as captured:
            for block in shown_blocks(post):
                if block.style == "markdown":
                    # Character references are decoded by now, and may have spelled a control character.
                    parts = console.render(_WholeMarkdown(block.text))
                    console.print(Segments(Segment(printable(part.text), part.style) for part in parts), crop=False)
                else:
                    style = "bold" if block.style == "verbatim" else _STYLES.get(post.kind, "")
                    console.print(Text(block.text, style), soft_wrap=True)
        return captured.get()
