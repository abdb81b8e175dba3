"""These also fail if python-dotenv changes its parser, which is not part of its public interface."""

from pathlib import Path

import pytest

from bot.config.env_file import EnvEntry, parse_env, with_values
from bot.core.errors import SetupError

PATH = Path(".env")
TEXT = '# mine\r\n\r\nexport a = "one\ntwo"  # note\nB=$HOME'


def test_each_entry_keeps_its_text_as_written():
    assert parse_env(TEXT, PATH) == [
        EnvEntry(name="", value="", text="# mine\r\n"),
        EnvEntry(name="A", value="one\ntwo", text='\r\nexport a = "one\ntwo"  # note\n'),
        EnvEntry(name="B", value="$HOME", text="B=$HOME"),
    ]


def test_a_bad_line_is_counted_past_blank_lines_and_a_value_of_several():
    with pytest.raises(SetupError, match="line 7:"):
        parse_env(TEXT + "\n\nC='open\n", PATH)


def test_a_value_of_several_lines_is_replaced_whole_and_a_new_one_goes_last():
    changed = with_values(parse_env(TEXT, PATH), {"NEW": "a b", "A": "1"})
    assert changed == "# mine\r\n\r\nA=1\nB=$HOME\nNEW='a b'\n"
