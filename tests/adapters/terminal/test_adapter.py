import asyncio
import io
import os
import pty
import sys
import termios
import threading

import pytest

from adapters.terminal import TerminalAdapter
from adapters.terminal.plain import MAX_LINE
from bot.chat.adapter import Refused
from bot.core.errors import StoreError
from bot.core.posts import Block, Button, Emoji, Post, Upload, notice, plain
from tests.fakes.stages.base import Watched
from tests.fakes.stages.terminal import TerminalStage

STOP = Button("Stop", "stop-action")
HOSTILE = "a\x1b]52;c;eA==\x07b\rc\x9b2J\u202ed &#x202e; \ud800"


class Port(Watched):
    def __init__(self):
        super().__init__()
        self.items, self.reply = [], None

    def connected(self): ...

    async def submit(self, item):
        if getattr(item, "text", "") == "boom":
            raise StoreError("The disk is full.")
        self.items.append(item)
        self.changed()
        return self.reply

    @property
    def texts(self):
        return [item.text for item in self.items]


def piped(text="", **options):
    output = io.StringIO()
    return TerminalAdapter(stdin=io.StringIO(text), stdout=output, **options), Port(), output


def card(text, *buttons):
    return Post("card", (plain(text),), buttons)


async def test_a_failed_line_does_not_end_the_chat():
    adapter, port, output = piped(f"one\r\n\nboom\n{'x' * 2 * MAX_LINE}y\n/stop\n/QUIT\nlate\n")
    await adapter.run(port)
    assert port.texts == ["one", "/stop"]
    assert len({item.id for item in port.items}) == 2 and all(item.names_bot for item in port.items)
    assert "The disk is full." in output.getvalue() and output.getvalue().count("Not sent") == 1


async def test_verdicts_go_to_the_latest_approval():
    adapter, port, _ = piped("/approve\n!DENY\n✅\ufe0f\n❌\n/approve of it\n")
    await adapter.send(adapter.thread, Post("approval", (plain("first"),)), "")
    latest = await adapter.send(adapter.thread, Post("approval", (plain("second"),)), "")
    await adapter.run(port)
    assert [(item.message_id, item.emoji) for item in port.items[:4]] == [(latest.id, emoji) for emoji in "✅❌✅❌"]
    assert port.items[4].text == "/approve of it"


async def test_a_verdict_typed_ahead_approves_nothing():
    adapter, port, output = piped("/approve\n")
    await adapter.run(port)
    assert not port.items and "did nothing" in output.getvalue()


async def test_a_word_presses_the_newest_live_button_but_never_an_option():
    adapter, port, output = piped("/Run\n/stop\n/discard\n")
    await adapter.send(adapter.thread, notice("old", Button("Run", "old")), "")
    await adapter.send(adapter.thread, notice("new", Button("Run them", "new"), STOP), "")
    await adapter.send(adapter.thread, Post("question", (plain("?"),), (Button("Run tests", "option"),)), "")
    closed = await adapter.send(adapter.thread, notice("parked", Button("Discard", "gone")), "")
    await adapter.edit(adapter.thread, closed.id, notice("parked"))
    port.reply = notice("Only for you")
    await adapter.run(port)
    assert (port.items[0].action, port.items[1].text, port.items[2].text) == ("new", "/stop", "/discard")
    assert "/run for “Run them”" in output.getvalue() and "Only for you" in output.getvalue()


async def test_a_pipe_gets_each_card_line_once_even_after_input_has_ended():
    adapter, port, output = piped("go\n")
    await adapter.run(port)
    await adapter.react(port.items[0].id, Emoji.READ)
    sent = await adapter.send(adapter.thread, card("Working 1s", STOP), "")
    await adapter.edit(adapter.thread, sent.id, card("Working 1m 2s\nread a", STOP))
    await adapter.edit(adapter.thread, sent.id, card("Done 63s\nread a"))
    await adapter.send(adapter.thread, Post("answer", (Block("markdown", "# **Hi**"),)), "")
    await adapter.send(adapter.thread, Post("answer", file=Upload("r.md", "/files/r.md")), "")
    assert output.getvalue() == "🧭 read: go\nWorking 1s\nread a\nDone 63s\n# **Hi**\nFile r.md: /files/r.md\n"


async def test_a_closed_output_is_a_refusal():
    read_end, write_end = os.pipe()
    os.close(read_end)
    with io.TextIOWrapper(io.FileIO(write_end, "w")) as output:
        adapter = TerminalAdapter(stdin=io.StringIO(), stdout=output)
        with pytest.raises(Refused):
            await adapter.send(adapter.thread, notice("hello"), "")


@pytest.mark.parametrize("line", ["go", "boom", "/approve", pytest.param("x" * (MAX_LINE + 1), id="too long")])
async def test_output_that_nobody_reads_does_not_hold_up_the_event_loop(line):
    loop, loop_went_on = asyncio.get_running_loop(), []

    class FullPipe(io.StringIO):
        def write(self, text):
            drained = threading.Event()
            loop.call_soon_threadsafe(drained.set)
            loop_went_on.append(drained.wait(10))

    adapter, port = TerminalAdapter(stdin=io.StringIO(line), stdout=FullPipe()), Port()
    await adapter.run(port)
    for message in port.items:
        await adapter.react(message.id, Emoji.STORED)
        await adapter.whisper(message, "Only for you")
    assert loop_went_on and all(loop_went_on)


async def test_a_process_takes_lines_as_they_come_and_exits_with_its_pipe_still_open():
    script = """if True:
        import asyncio, sys
        from adapters.terminal import TerminalAdapter
        adapter = TerminalAdapter()
        class Port:
            def connected(self): ...
            async def submit(self, item): adapter.show(ascii(item.text)); adapter.interrupt()
        asyncio.run(adapter.run(Port()))
        print({"prompt_toolkit", "rich"} & set(sys.modules))"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script, stdin=-1, stdout=-1)
    process.stdin.write(b"\xef\xbb\xbfcaf\xe9\r\n")
    assert await process.stdout.read() == b"'caf\\ufffd'\nset()\n"
    assert await process.wait() == 0


class Terminal(Watched):
    """A real pseudo-terminal."""

    def __init__(self):
        super().__init__()
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (30, 60))
        self.stdin, self.stdout = os.fdopen(slave), os.fdopen(os.dup(slave), "w", encoding="utf-8")
        self.adapter = TerminalAdapter(interactive=True, stdin=self.stdin, stdout=self.stdout)
        self.port, self.output = Port(), b""
        asyncio.get_running_loop().add_reader(self.master, self._read)
        self.running = asyncio.create_task(self.adapter.run(self.port))

    def _read(self):
        self.output += os.read(self.master, 65536)
        self.changed()

    def press(self, keys):
        os.write(self.master, keys.encode())

    async def shows(self, text):
        await self.until(lambda: text.encode() in self.output)

    async def send(self, post):
        return await self.adapter.send(self.adapter.thread, post, "")


@pytest.fixture
async def terminal():
    terminal = Terminal()
    await terminal.shows(">")
    yield terminal
    terminal.running.cancel()
    await asyncio.wait([terminal.running])
    asyncio.get_running_loop().remove_reader(terminal.master)
    terminal.stdin.close()
    terminal.stdout.close()
    os.close(terminal.master)


async def test_a_half_typed_line_survives_output_and_a_paste_is_one_message(terminal):
    terminal.press("use sta")
    await terminal.shows("sta")
    await terminal.send(card("Working", STOP))
    await terminal.send(notice("Meanwhile"))
    await terminal.shows("Working")
    terminal.press("ging\r\x1b[200~two\rlines\x1b[201~\r\x04")
    await terminal.running
    assert terminal.port.texts == ["use staging", "two\nlines"]


async def test_ctrl_c_stops_a_run_and_otherwise_leaves(terminal):
    await terminal.adapter.show_activity(terminal.adapter.thread, "waiting")
    terminal.press("\x03")
    await terminal.port.until(lambda: terminal.port.items)
    await terminal.adapter.show_activity(terminal.adapter.thread, "idle")
    terminal.press("\x03")
    await terminal.running
    assert terminal.port.texts == ["stop"]


async def test_cancelling_restores_the_terminal_and_output_goes_on(terminal):
    sent = await terminal.send(card("Working", STOP))
    terminal.running.cancel()
    await asyncio.wait([terminal.running])
    assert termios.tcgetattr(terminal.stdin)[3] & termios.ECHO
    await terminal.adapter.edit(terminal.adapter.thread, sent.id, card("Finished"))
    await terminal.shows("Finished")


async def test_markdown_is_rendered_with_nothing_dropped(terminal):
    text = f"**bold** List<T> ![i](http://i.test)\n\n<div>x</div>\n\n|a|\n|-|\n|{'w' * 70}TAIL|\n\nend"
    await terminal.send(Post("answer", (Block("markdown", text),)))
    await terminal.shows("end")
    assert b"**" not in terminal.output
    assert all(part in terminal.output for part in (b"List<T>", b"http://i.test", b"<div>x</div>", b"TAIL"))


async def test_control_sequences_are_spelled_out_on_both_screens(terminal):
    pipe, _, output = piped()
    for adapter in (pipe, terminal.adapter):
        for style in ("plain", "verbatim", "markdown"):
            await adapter.send(adapter.thread, Post("answer", (Block(style, HOSTILE),)), "")
        adapter.show(HOSTILE)
        await adapter.send(adapter.thread, card(f"{HOSTILE}\nend", STOP), "")
    await terminal.shows("end")
    for text in (output.getvalue(), terminal.output.decode()):
        assert text.count(r"a\x1b]52") == 5
        assert not any(bad in text for bad in ("\x1b]", "\x07", "b\rc", "\x9b", "\u202e"))


async def test_the_stage_acts_by_typing():
    stage, port = TerminalStage(), Port()
    await stage.start()
    adapter = stage.adapter()
    running = asyncio.create_task(adapter.run(port))
    await stage.ready()
    task = await stage.mention("go", wait=False)
    await adapter.send(adapter.thread, Post("question", (), (Button("Red", "r"), Button("Blue", "b"))), "")
    await adapter.send(adapter.thread, Post("approval", (plain("Push?"),), (Button("Allow host", "allow"),)), "")
    question, approval = stage.posts(task.thread)
    await stage.click(question, "Blue")
    await stage.react(approval, "✅")
    port.reply = notice("Allowed")
    assert (await stage.click(approval, "Allow host")).text == "Allowed"
    assert (port.items[1].text, port.items[2].message_id, port.items[3].action) == ("2", approval.id, "allow")
    await stage.close()
    await running
    assert not stage.faults
