"""The benchmark command still drives the bot, and judges honestly. No timing is asserted."""

import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.__main__ import turns
from benchmarks.report import PEER, Figure, compare, comparison, judge
from benchmarks.speed import fill

ROOT = Path(__file__).parent.parent
WORSE = "**over 10% worse**"


def benchmarks(*words):
    return subprocess.run([sys.executable, "-m", "benchmarks", *words], cwd=ROOT, capture_output=True, text=True)


def make_checkout(root, bot_is_in):
    """Its programs note each use in `used`, and then run ours. Asked where its bot is, it names `bot_is_in`."""
    (root / ".venv/bin").mkdir(parents=True)
    for name in ("python", "steerbot"):
        lines = [
            "#!/bin/sh",
            f'[ "$2" = -c ] && exec echo {shlex.quote(str(bot_is_in / "bot/__init__.py"))}',
            f"echo {name} >> {shlex.quote(str(root / 'used'))}",
            f'exec {shlex.quote(str(Path(sys.executable).with_name(name)))} "$@"',
        ]
        program = root / ".venv/bin" / name
        program.write_text("\n".join(lines))
        program.chmod(0o755)


def test_the_command_prints_a_table_from_the_real_process():
    done = benchmarks("journal", "--quick", "--platform", "slack")
    assert done.returncode == 0, done.stderr
    assert "| A read step with 10,000 journal rows | " in done.stdout


def test_a_target_is_met_only_within_its_limit_and_its_share_of_the_peer():
    def verdict(**values):
        return judge({column: Figure("", value, "s", limit=4, of_peer=0.5) for column, value in values.items()})[1]

    assert verdict(Slack=3, **{PEER: 6}) == "met"
    assert verdict(Slack=3, **{PEER: 5}) == verdict(Slack=5, **{PEER: 50}) == "**missed**"
    assert verdict(Slack=3, Discord=5) == "**missed**: Discord"
    assert verdict(Slack=3) == "4 s met; no peer figure"


def test_a_baseline_is_measured_with_its_own_command_and_its_own_python(tmp_path):
    make_checkout(tmp_path, bot_is_in=tmp_path)
    done = benchmarks("steer", "--quick", "--platform=slack", "--platform=api", "--rounds=1", f"--baseline={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "used").read_text().split() == ["steerbot", "python"]
    assert "| Steer to model request, while generating | Slack | " in done.stdout
    assert "| Steer to model request, while generating | Python API | " in done.stdout
    assert "not compared" not in done.stdout


def test_a_baseline_without_an_environment_is_refused(tmp_path):
    done = benchmarks(f"--baseline={tmp_path}")
    assert done.returncode == 2
    assert "has no .venv" in done.stderr


def test_a_baseline_whose_environment_runs_another_checkout_is_refused(tmp_path):
    make_checkout(tmp_path, bot_is_in=ROOT)
    done = benchmarks(f"--baseline={tmp_path}")
    assert done.returncode == 2
    assert "does not run that checkout's code" in done.stderr


def test_who_goes_first_alternates():
    assert list(turns(["old", "new"], 3)) == ["old", "new", "new", "old", "old", "new"]


@pytest.mark.parametrize(
    ("before", "after", "ratio", "verdict"),
    [
        (100, 50, "0.50", ""),
        (100, 110, "1.10", ""),
        (100, 111, "1.11", WORSE),
        (0, 0, "", ""),
        (0, 1, "", WORSE),
        (-10, -20, "", ""),
        (-10, -5, "", WORSE),
    ],
)
def test_a_figure_is_marked_when_it_is_over_a_tenth_worse(before, after, ratio, verdict):
    assert compare(before, after) == (ratio, verdict)


def test_a_comparison_shows_medians_and_what_only_one_side_gave():
    def rounds(*values):
        return [Figure("", value, "s") for value in values]

    baseline = {("Step", "Slack"): rounds(2, 4, 90), ("Stop", "Slack"): rounds(1)}
    ours = {("Step", "Slack"): rounds(3, 5, 9)}
    assert comparison(baseline, ours).splitlines()[2:] == [
        f"| Step | Slack | 4 s | 5 s | 1.25 | 0.10 to 1.50 | {WORSE} |",
        "| Stop | Slack | 1 s |  |  |  | **not compared** |",
    ]


def test_filling_a_database_keeps_columns_that_it_does_not_know():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript("""
            CREATE TABLE journal (seq INTEGER PRIMARY KEY, thread, run, at, kind, event, message);
            CREATE TABLE threads (key PRIMARY KEY, platform, id, channel, length, status, touched, deadline, topic);
            INSERT INTO journal VALUES (1, 'slack:a', 'r', 0, 'RunStarted', '{}', NULL);
            INSERT INTO journal VALUES (2, 'slack:a', 'r', 0, 'RunEnded', '{}', NULL);
            INSERT INTO threads VALUES ('slack:a', 'slack', 'a', 'C', 2, 'idle', 0, NULL, 'lunch');
        """)
        fill(db, 10)
        rows = "SELECT count(*) FROM journal WHERE thread = key"
        assert db.execute(f"SELECT length, ({rows}), topic FROM threads").fetchall() == [(2, 2, "lunch")] * 6
