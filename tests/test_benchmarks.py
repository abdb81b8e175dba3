"""The benchmark command still drives the bot, and judges honestly. No timing is asserted."""

import subprocess
import sys
from pathlib import Path

from benchmarks.report import PEER, Figure, judge


def test_the_command_prints_a_table_from_the_real_process():
    command = [sys.executable, "-m", "benchmarks", "steer", "journal", "--quick", "--platform", "slack"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| Steer to model request, while generating | " in done.stdout


def test_a_target_is_met_only_within_its_limit_and_its_share_of_the_peer():
    def verdict(**values):
        return judge({column: Figure("", value, "s", limit=4, of_peer=0.5) for column, value in values.items()})[1]

    assert verdict(Slack=3, **{PEER: 6}) == "met"
    assert verdict(Slack=3, **{PEER: 5}) == verdict(Slack=5, **{PEER: 50}) == "**missed**"
    assert verdict(Slack=3, Discord=5) == "**missed**: Discord"
    assert verdict(Slack=3) == "4 s met; no peer figure"
