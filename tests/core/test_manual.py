"""`!help` and the manual say what the code does."""

import re
from pathlib import Path

from bot.core import reports
from bot.core.commands import COMMANDS, usage
from bot.core.posts import Emoji

ROOT = Path(__file__).parents[2]
CHAT = (ROOT / "docs/chat.md").read_text()


def test_help_and_the_manual_list_every_command_in_the_same_words():
    section = CHAT.partition("## Commands")[2].partition("\n## ")[0].replace("\\|", "|")
    in_manual = re.findall(r"^\| `(!.*?)` \| (.*?)(?:\. .*)? \|$", section, re.MULTILINE)
    assert in_manual == [(usage(name), spec.summary) for name, spec in COMMANDS.items()]
    assert reports.help_text().splitlines()[-len(COMMANDS) :] == [f"{form}: {summary}" for form, summary in in_manual]


def test_the_manual_explains_every_reaction():
    assert [emoji for emoji in Emoji if emoji not in CHAT] == []


def test_every_file_that_the_manual_names_exists():
    pages = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    named = set(re.findall(r"`((?:bot|adapters|tests|benchmarks)/[\w/.-]*)`", pages))
    assert len(named) > 20 and [path for path in named if not (ROOT / path).exists()] == []
