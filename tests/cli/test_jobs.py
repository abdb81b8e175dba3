"""Two whole jobs, through the real process, with a local git remote and loopback sites."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.on("slack", "discord")


def git(folder, *words):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def remote(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    git(folder, "init", "-q", "-b", "main", "source")
    files = {
        "calc.py": "def add(a, b):\n    return a - b\n",
        "test_calc.py": "from calc import add\nassert add(2, 2) == 4\n",
        "AGENTS.md": "Test with python3 test_calc.py.\n",
        ".gitignore": "__pycache__\nset-up\n",
    }
    for name, text in files.items():
        (folder / "source" / name).write_text(text)
    git(folder / "source", "add", ".")
    git(folder / "source", "commit", "-qm", "Start")
    git(folder, "clone", "-q", "--bare", "source", "remote.git")
    return folder / "remote.git"


async def test_fix_a_failing_test_and_push_a_branch(served, chat, model, remote):
    served.env |= {"DEPLOY_TOKEN": "listed-0123456789", "OTHER_TOKEN": "unlisted-0123456789"}
    await served.start(
        f"""
        [channels.{chat.channel}]
        project = "{remote}"
        setup = "touch set-up"
        git_name = "Release Bot"
        credentials = ["DEPLOY_TOKEN"]
        [channels.ELSEWHERE]
        credentials = ["OTHER_TOKEN"]
        """
    )
    thread, request = await served.begin("Fix this failing test and push a branch.")
    assert "Test with python3 test_calc.py." in request.system
    request.calls(
        ("shell", {"command": "ls set-up; env; python3 -B test_calc.py"}),
        ("edit_file", {"path": "calc.py", "old": "a - b", "new": "a + b"}),
        ("shell", {"command": "python3 test_calc.py && git commit -qam 'Fix add' && rm -rf __pycache__ && echo good"}),
        ("shell", {"command": "git push -q origin HEAD && env | grep _TOKEN", "outside": True}),
    )
    prompt = await served.approval(thread)
    assert "DEPLOY_TOKEN" in prompt.text and "+    return a + b" in prompt.text
    assert git(remote, "branch", "--format=%(refname:short)").split() == ["main"]
    await chat.react(prompt, "✅")
    request = await model.next()
    failing, _, passing, pushed = request.results
    assert failing.startswith("set-up\n") and "AssertionError" in failing and "_TOKEN" not in failing
    assert passing == "good" and pushed == "DEPLOY_TOKEN=[secret]"
    request.say("Pushed.")
    await served.post(thread, "Pushed.")
    assert git(remote, "log", "--format=%an: %s", "--branches=steerbot/*", "^main") == "Release Bot: Fix add\n"
    assert len(served.said(thread, "Approval needed")) == 1


async def test_research_and_send_a_report(served, chat, model, site):
    url = site.page(
        "/otters", "Otters", "Sea otters hold hands while they sleep, so that they do not drift apart. " * 5
    )
    served.env |= site.env
    await served.start(allowed_hosts=site.host)
    thread, request = await served.begin("Research otters and send me a report.")
    request.calls(("web_search", {"query": "otters"}), ("web_fetch", {"url": url}))
    request = await model.next()
    assert url in request.results[0] and "hold hands" in request.results[1] and "track()" not in request.results[1]
    request.calls(("write_file", {"path": "report.md", "content": "# Otters\n"}), ("send_file", {"path": "report.md"}))
    (await model.next()).say("The report is attached.")
    await served.post(thread, "The report is attached.")
    assert [post.files for post in chat.posts(thread) if post.files] == [{"report.md": b"# Otters\n"}]
    assert served.said(thread, "Approval needed") == []


async def test_only_a_url_that_the_model_made_up_asks_and_its_host_can_be_allowed(bot, chat, model, site, monkeypatch):
    """The site is on loopback, so it is let off the private-address check; the gate is as it is."""
    monkeypatch.setattr("bot.tools.fetch.address_allowed", lambda address, port, allowed: address == "127.0.0.1")
    given, found = site.serve("/given", text="given"), site.page("/found", "Found", "text")
    made_up = site.serve("/made-up", text="made up")
    bot.env |= site.env
    await bot.start()
    thread, request = await bot.begin(f"Start from {given}.")
    fetches = [("web_fetch", {"url": url}) for url in (given, found, made_up + "?a", made_up + "?b")]
    request.calls(("web_search", {"query": "x"}), *fetches)
    prompt = await bot.approval(thread)
    assert sorted(site.visits) == ["/found", "/given", "/search?q=x&format=json"]
    assert "Only an approver" in (await chat.click(prompt, prompt.buttons[0], "bob")).text
    await chat.click(prompt, prompt.buttons[0])
    await model.next()
    assert site.visits[3:] == ["/made-up?a", "/made-up?b"]
    other, request = await bot.begin()
    request.call("web_fetch", url=made_up)
    await bot.approval(other)


async def test_an_mcp_tool_is_gated_unless_its_read_only_hint_is_trusted(bot, chat, model, remote):
    source = str(remote.with_name("source"))
    server = json.dumps([str(Path(sys.executable).with_name("mcp-server-git")), "--repository", source])
    await bot.start(f"[mcp.git]\ncommand = {server}\ntrust_read_only_hints = true")
    thread, request = await bot.begin()
    request.calls(
        ("git__git_status", {"repo_path": source}),
        ("git__git_create_branch", {"repo_path": source, "branch_name": "new"}),
    )
    prompt = await bot.approval(thread)
    assert "git__git_create_branch" in prompt.text and "new" not in git(source, "branch")
    await chat.react(prompt, "✅")
    assert "On branch main" in (await model.next()).results[0] and "new" in git(source, "branch")
