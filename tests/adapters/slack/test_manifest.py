import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from adapters.slack import platform
from adapters.slack.adapter import SlackAdapter
from adapters.slack.inbound import HANDLERS
from adapters.slack.manifest import manifest
from tests.fakes.slack import BURST_SHARE, HISTORY, LISTING, METHODS

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(("name", "variant"), [("slack", "socket"), ("slack-agent", "agent"), ("slack-http", "http")])
def test_the_manifest_files_match_the_package(name, variant):
    assert json.loads((ROOT / "manifests" / f"{name}.json").read_text()) == manifest(variant)


def test_the_set_up_link_carries_the_manifest():
    query = parse_qs(urlsplit(platform.create_app_help().split()[-1]).query)
    assert json.loads(query["manifest_json"][0]) == manifest()


def test_the_manifest_asks_for_exactly_what_the_code_uses():
    source = "".join(path.read_text() for path in (ROOT / "adapters/slack").glob("*.py"))
    methods = set(re.findall(r'(?:call|call_patiently|pages|_sign_in)\(\s*"([a-z]+\.[\w.]+)"', source))
    assert methods == set(METHODS)
    needed = {METHODS[method][0] for method in methods} - {None}
    needed |= {*HISTORY.values(), *LISTING.values(), "commands", "app_mentions:read"}
    agent = manifest("agent")
    assert set(agent["oauth_config"]["scopes"]["bot"]) == needed
    assert set(manifest()["oauth_config"]["scopes"]["bot"]) == needed - {"assistant:write"}
    assert {event.partition(".")[0] for event in agent["settings"]["event_subscriptions"]["bot_events"]} == set(
        HANDLERS
    )


def test_the_docs_name_every_setting_and_scope():
    page = (ROOT / "docs/slack.md").read_text()
    names = [*platform.settings, *manifest("agent")["oauth_config"]["scopes"]["bot"]]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("operation", "method"),
    [
        ("edit", "chat.update"),
        ("delete", "chat.delete"),
        ("react", "reactions.add"),
        ("read", "conversations.replies"),
        ("whisper", "chat.postEphemeral"),
        ("status", "agents.sessions.setStatus"),
    ],
)
def test_a_burst_and_a_full_minute_stay_within_slacks_allowance(operation, method):
    rate = SlackAdapter.limits.rates[operation]
    assert rate.shared_by == "bot"
    assert 0 < rate.quota <= METHODS[method][1] and rate.window >= 60
    assert rate.burst <= BURST_SHARE * METHODS[method][1]


def test_importing_the_platform_loads_no_sdk():
    code = "import sys, adapters.slack; print([m for m in ('slack_sdk', 'slack_bolt', 'aiohttp') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "[]"
