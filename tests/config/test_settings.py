import os
import re
from pathlib import Path
from unittest.mock import patch

import pytest

from bot.chat.platform import installed_platforms
from bot.config.settings import MAX_SETTINGS_BYTES, Settings, load_settings, read_env
from bot.core.errors import SetupError

ROOT = Path(__file__).parents[2]


@pytest.fixture
def saved(tmp_path):
    def read(content, **environment):
        (tmp_path / ".env").write_bytes(content if isinstance(content, bytes) else content.encode())
        with patch.dict(os.environ, environment, clear=True):
            return read_env(tmp_path / ".env")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffA_KEY=pa$s${HOME}\r\nB=\r\n",
        'export a_key = "pa$s${HOME}"  # mine\n',
        "\n  A_KEY='pa$s${HOME}'\t\nB= # later\nC=''",
        "A_KEY=old\nA_Key=pa$s${HOME} # new\nA_KEY=\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, text):
    assert saved(text) == {"A_KEY": "pa$s${HOME}"}


def test_the_environment_wins_unless_it_is_empty(saved):
    env = saved("A=file\nB=file", a="env", B="", PATH="upper", path="lower")
    assert env == {"A": "env", "B": "file", "PATH": "upper"}


@pytest.mark.parametrize("line", [b"hunter2", b"B: hunter2", b'B="hunter2', b"B=hunter2\xe9", b"B=hunter2\0"])
def test_a_bad_line_is_named_by_number_and_not_shown(saved, line):
    with pytest.raises(SetupError, match="line 3") as error:
        saved(b"A=1\r\n\r\n" + line + b"\r\n")
    assert "hunter2" not in str(error.value)


def test_curly_quotes_utf16_and_huge_files_are_refused(saved):
    for content, cause in [
        ("A=“x”", "straight"),
        ("A=1".encode("utf-16"), "UTF-8"),
        ("#" * MAX_SETTINGS_BYTES + "#", "256"),
    ]:
        with pytest.raises(SetupError, match=cause):
            saved(content)


def test_a_missing_file_or_a_folder_is_no_error(tmp_path):
    assert read_env(tmp_path / "absent") == read_env(tmp_path)


def test_only_the_given_mapping_counts(monkeypatch):
    monkeypatch.setenv("STEERBOT_APPROVERS", "U1,U2")
    monkeypatch.setenv("STEERBOT_MAX_STEPS", "7")
    assert load_settings({}).approvers == ()
    assert (Settings().approvers, Settings(max_steps=3).max_steps) == (("U1", "U2"), 3)


def test_a_mapping_counts_in_any_letter_case_and_only_for_its_own_call(monkeypatch):
    monkeypatch.setenv("STEERBOT_MAX_STEPS", "7")
    monkeypatch.setenv("STEERBOT_MAX_RUNS", "not a number")
    assert load_settings({"Steerbot_Max_Steps": "3", "STEERBOT_MAX_RUNS": ""}).max_steps == 3
    with pytest.raises(SetupError, match="STEERBOT_MAX_STEP is not a setting"):
        load_settings({"steerbot_max_step": "3"})
    assert Settings(max_runs=1).max_steps == 7


def test_values_work_as_people_type_them():
    settings = load_settings(
        {
            "STEERBOT_ALLOWED_USERS": "<@U1|Dana Li>, <@!22><@&33> ;<!subteam^S4|@oncall> *,",
            "STEERBOT_APPROVERS": '["U1", "U2"]',
            "STEERBOT_BUSY_MODE": "Queue",
            "STEERBOT_ALLOWED_HOSTS": "Docs.Python.org",
            "STEERBOT_DATA_DIR": "~/data",
            "STEERBOT_MAX_STEERS": "0",
            "STEERBOT_MAX_RUN_COST": "0",
        }
    )
    assert (settings.allowed_users, settings.approvers) == (("U1", "22", "33", "S4", "*"), ("U1", "U2"))
    assert (settings.busy_mode, settings.allowed_hosts) == ("queue", ("docs.python.org",))
    assert (settings.data_dir, settings.max_steers, settings.max_run_cost) == (Path.home() / "data", 0, 0)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("STEERBOT_MAX_RUNS", "0", "equal to 1"),
        ("STEERBOT_MAX_STEPS", "hunter2", "whole number"),
        ("STEERBOT_MAX_RUN_COST", "nan", "finite"),
        ("STEERBOT_SANDBOX", "hunter2", "'bubblewrap'"),
        ("STEERBOT_API_BASE", "hunter2:8080", "http://"),
        ("STEERBOT_APPROVERS", "@hunter2", "not an id"),
        ("STEERBOT_ALLOWED_HOSTS", "https://hunter2.test/x", "host names"),
        ("STEERBOT_APIKEY", "hunter2", "STEERBOT_API_KEY"),
        ("STERBOT_APPROVERS", "hunter2", "STEERBOT_APPROVERS"),
    ],
)
def test_a_mistake_names_the_setting_and_never_its_value(name, value, expected):
    with pytest.raises(SetupError, match=f"{name}.*{expected}") as error:
        load_settings({name: value})
    assert "hunter2" not in str(error.value)


def test_the_example_and_the_manual_list_every_setting():
    names = {f"STEERBOT_{field.upper()}" for field in Settings.model_fields}
    names |= {name for platform in installed_platforms().values() for name in platform.settings}
    example = set(re.findall(r"^(?:# )?([A-Z_]+)=", (ROOT / ".env.example").read_text(), re.MULTILINE))
    assert {name for name in example if name in names or not name.endswith("_API_KEY")} == names
    assert names <= set(re.findall(r"`([A-Z_]+)`", (ROOT / "docs/settings.md").read_text()))


def test_the_example_changes_nothing_and_shows_the_real_defaults(saved):
    text = (ROOT / ".env.example").read_text()
    assert saved(text) == {}
    assert load_settings(saved(re.sub(r"(?m)^# (?=STEERBOT_\w+=)", "", text))) == load_settings({})
