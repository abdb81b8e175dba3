"""`steerbot tour`, with a real sandbox, proxy and service."""

import io
import os
import re
import shutil

import pytest

from adapters.terminal import TerminalAdapter
from bot.app.configuration import Configuration
from bot.cli.tour import guide, script, tour
from bot.services.service import PLACEHOLDER
from bot.workspace import handover

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
GOT_THE_WRITE = re.compile(r"the board got POST /notices with “Authorization: Bearer made-up-\w+”")


class Watched(TerminalAdapter):
    """Keeps the live text, and has a person who answers some cues in words of their own."""

    def __init__(self, name, stdin, answers):
        self.output = io.StringIO()
        super().__init__(name, stdin=stdin, stdout=self.output)
        self.answers = answers
        self.drafts = [""]

    def show_delta(self, thread, delta):
        self.drafts[-1] += delta.text
        if delta.kind == "end":
            self.drafts.append("")

    async def type(self, line):
        await super().type(self.answers.get(line, line))


@pytest.fixture
def take_tour(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(guide, "_PAUSE_IN_A_PIPE", 0)
    monkeypatch.setattr(script, "_WORD_SECONDS_IN_A_PIPE", 0)

    async def take(sandbox, answers=None):
        consoles = []

        def new_console(name):
            consoles.append(Watched(name, io.StringIO(), answers or {}))
            return consoles[-1]

        monkeypatch.setattr("bot.cli.terminal.new_console", new_console)
        assert await tour(Configuration.load({"STEERBOT_SANDBOX": sandbox, "PATH": os.environ["PATH"]})) == 0
        output = consoles[-1].output.getvalue()
        assert "Stopped by" in output and "That was the tour" in output
        return output, consoles[-1].drafts

    return take


@needs_bubblewrap
async def test_a_steer_cuts_the_live_text_and_the_service_gets_a_token_that_the_command_never_held(take_tour):
    output, drafts = await take_tour("bubblewrap")
    last_words = re.search(r"in mid-sentence, at “…(.*)”", output)[1]
    assert drafts[1].startswith("That") and drafts[1].endswith(last_words)
    assert drafts[2] == "I have read that, and will put it in."
    before, after = output.split("> /approve")  # the read has asked nobody
    assert "the board got GET /notices" in before and not GOT_THE_WRITE.search(before)
    assert re.search(r"POST http://127.0.0.1:\d+/notices\n.*\(Steered: make it shorter\)", before, re.DOTALL)
    assert GOT_THE_WRITE.search(after) and f"held was BOARD_TOKEN={PLACEHOLDER}" in after


@needs_bubblewrap
async def test_a_denied_request_never_reaches_the_service(take_tour):
    output, _ = await take_tour("bubblewrap", {"/approve": "/deny"})
    assert "the board never saw it" in output and not GOT_THE_WRITE.search(output)


async def test_with_no_sandbox_the_commands_are_approved_too(take_tour):
    output, _ = await take_tour("none")
    assert output.count("This command is not confined") == 3 and output.count("request is held") == 1
    assert GOT_THE_WRITE.search(output)


@needs_bubblewrap
async def test_with_no_proxy_a_command_is_approved_in_place_of_the_request(take_tour, monkeypatch):
    monkeypatch.setattr(handover, "is_available", lambda: False)
    output, _ = await take_tour("bubblewrap")
    assert "cp greeting.txt published.txt" in output and "Approved by" in output and "board" not in output
