"""A screen for a real terminal: the input line stays usable, with the card above it and all else in the scrollback."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import ClassVar, TextIO

from markdown_it import MarkdownIt
from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from adapters.terminal.plain import PlainScreen
from adapters.terminal.text import printable, shown_blocks
from bot.core.posts import Post

_STYLES = {"approval": "yellow", "question": "cyan", "card": "dim"}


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
        output = Vt100_Output.from_pty(stdout)
        output.enable_cpr = False  # replies to cursor queries could outlive the prompt and land in the shell
        self._session: PromptSession[None] = PromptSession(
            self._prompt,
            input=create_input(stdin),
            output=output,
            erase_when_done=True,
            reserve_space_for_menu=0,
        )

    def write(self, text: str) -> None:
        if self.live:
            self._session.app.renderer.erase()
            self._session.app.invalidate()
        super().write(text)

    def pin(self, text: str) -> None:
        self._pinned = text
        self._session.app.invalidate()

    async def print(self, post: Post) -> None:
        async with self._turn:
            self.write(await asyncio.to_thread(self._render, post))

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
        return [("ansicyan", card), ("bold", "> ")]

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
