import io
import os
import shlex
from pathlib import Path
from unittest.mock import patch

import pytest

from bot.chat.platform import installed_platforms
from bot.cli.setup import setup, write_env
from bot.config.settings import read_env
from bot.core.errors import SetupError
from tests.cli.test_doctor import working  # noqa: F401
from tests.rig import STEERBOT

ENV = Path(".env")


class Keyboard(io.StringIO):
    def readline(self):
        if (line := super().readline()) == "^C\n":
            raise KeyboardInterrupt
        return line


@pytest.fixture
def good(working):  # noqa: F811
    """The right answers. Only the servers' addresses are set beforehand."""
    addresses = {name: value for name, value in working.items() if name.endswith("_URL")}
    with patch.dict(os.environ, addresses, clear=True):
        yield working


async def answer(*, rest=(), **platforms):
    lines = [line for name in installed_platforms() for line in platforms.get(name, ["no"])]
    with patch("sys.stdin", Keyboard("".join(f"{line}\n" for line in [*lines, *rest]))):
        return await setup(ENV)


async def test_piped_answers_make_a_private_env_and_no_secret_is_echoed(good, capsys):
    ENV.write_bytes(b"# mine\r\nOTHER='a b'\r\n\r\nexport slack_bot_token=\r\nLAST=1")
    model = [good[f"STEERBOT_{name}"] for name in ("MODEL", "API_BASE", "API_KEY")]
    status = await answer(
        slack=["Y", f' "{good["SLACK_BOT_TOKEN"]}"\r', f"SLACK_APP_TOKEN={good['SLACK_APP_TOKEN']}"],
        discord=["what", "yes", good["DISCORD_BOT_TOKEN"]],
        rest=["@dana", "<@U1>, 22", "other", *model],
    )
    output, saved = capsys.readouterr().out, read_env()
    assert status == 0
    assert ENV.stat().st_mode & 0o777 == 0o600
    assert ENV.read_bytes().startswith(b"# mine\r\nOTHER='a b'\r\n\r\nSLACK_BOT_TOKEN=xoxb-")
    assert (saved["LAST"], saved["STEERBOT_ALLOWED_USERS"]) == ("1", "U1,22")
    for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "DISCORD_BOT_TOKEN", "STEERBOT_API_KEY"):
        assert saved[name] == good[name] and good[name] not in output
    assert "manifest_json=" in output and "oauth2/authorize" in output


async def test_it_ends_by_offering_the_live_check(good, capsys):
    ENV.write_text("STEERBOT_MODEL=x\n")
    os.environ["PATH"] = str(Path(STEERBOT).parent)
    slack = ["y", good["SLACK_BOT_TOKEN"], good["SLACK_APP_TOKEN"]]
    assert await answer(slack=slack, rest=["U1", ""]) == 0
    assert capsys.readouterr().out.endswith("To run that check later: steerbot doctor --live CHANNEL\n")
    assert await answer(rest=["", "C0NOWHERE"]) == 1
    assert "FAIL  Post in the channel" in capsys.readouterr().out


async def test_it_names_a_command_that_can_be_typed_when_steerbot_is_not_on_the_path(good, capsys):
    ENV.write_text("STEERBOT_MODEL=x\n")
    os.environ["PATH"] = str(Path.cwd())
    assert await answer() == 0
    assert shlex.split(capsys.readouterr().out.partition("Start with: ")[2]) == [STEERBOT]


async def test_a_wrong_token_is_asked_again_and_ctrl_c_keeps_finished_steps(good):
    slack = ["y", "xoxb-wrong", good["SLACK_APP_TOKEN"], "again", good["SLACK_BOT_TOKEN"], ""]
    assert await answer(slack=slack, rest=["^C"]) == 130
    assert all(read_env()[name] == good[name] for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"))


@pytest.mark.parametrize(("ending", "status"), [(["skip"], 1), (["^C"], 130)])
async def test_a_wrong_token_does_not_replace_a_good_one(good, ending, status):
    ENV.write_text(before := f"DISCORD_BOT_TOKEN={good['DISCORD_BOT_TOKEN']}\nSTEERBOT_MODEL=x\n")
    assert await answer(discord=["y", "wrong", *ending], rest=[""]) == status
    assert ENV.read_text() == before


async def test_an_accepted_token_survives_ctrl_c_while_something_else_needs_fixing(good):
    assert await answer(slack=["y", good["SLACK_BOT_TOKEN"], "xapp-wrong", "^C"]) == 130
    assert read_env()["SLACK_BOT_TOKEN"] == good["SLACK_BOT_TOKEN"]


async def test_it_says_when_the_environment_will_win(good, capsys):
    os.environ["DISCORD_BOT_TOKEN"] = "stale"
    assert await answer(discord=["y", good["DISCORD_BOT_TOKEN"]]) == 1  # input ends early
    assert "DISCORD_BOT_TOKEN is also set in your environment" in capsys.readouterr().out


def test_any_value_reads_back_and_a_link_stays_a_link(tmp_path):
    (link := tmp_path / ".env").symlink_to(tmp_path / "real")
    write_env(link, {"ODD_ONE": (value := "a'b\"c\\n $HOME #x\nB=é\\")})
    assert read_env(link)["ODD_ONE"] == value and link.is_symlink()


def test_a_failed_write_leaves_the_file_as_it_was(tmp_path):
    (path := tmp_path / ".env").write_text("A=1\n")
    with patch("os.fsync", side_effect=OSError(28, "No space left")), pytest.raises(SetupError, match="No space"):
        write_env(path, {"A": "2"})
    assert path.read_text() == "A=1\n" and list(tmp_path.iterdir()) == [path]
