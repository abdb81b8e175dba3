"""Real Alertmanager fires and resolves into one thread, and real Gitea's failed check leads to a fix."""

import asyncio
import shutil
import socket
from datetime import UTC, datetime

import aiohttp
import pytest

from bot.core.events import RunStarted
from tests.real.gitea import USER, running_gitea
from tests.services.conftest import sh
from tests.triggers.conftest import SECRET, hooks, opened, top_level  # noqa: F401

ALERTMANAGER = """\
route: {{receiver: steerbot, group_by: [alertname], group_wait: 0s, group_interval: 1s}}
receivers:
  - name: steerbot
    webhook_configs:
      - url: http://127.0.0.1:{port}/hooks/watch
        send_resolved: true
        http_config: {{authorization: {{credentials: {secret}}}}}
"""


@pytest.fixture
async def alert(hooks, tmp_path):  # noqa: F811
    """Tells a real Alertmanager of an alert, as Prometheus would."""
    await hooks.start('key = "groupKey"')
    (tmp_path / "alertmanager.yml").write_text(ALERTMANAGER.format(port=hooks.port, secret=SECRET))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    program = shutil.which("alertmanager") or "prometheus-alertmanager"
    options = ["--config.file=alertmanager.yml", "--storage.path=.", "--cluster.listen-address="]
    server = await asyncio.create_subprocess_exec(program, *options, f"--web.listen-address={address}", cwd=tmp_path)

    async def send(**fields):
        labels = {"alertname": "DiskFull", "instance": "db-1"}
        async with asyncio.timeout(30), aiohttp.ClientSession(raise_for_status=True) as session:
            while True:
                try:
                    return await session.post(f"http://{address}/api/v2/alerts", json=[{"labels": labels, **fields}])
                except aiohttp.ClientConnectionError:
                    await asyncio.sleep(0.1)

    yield send
    server.kill()
    await server.wait()


@pytest.mark.on("slack", "discord")
async def test_an_alert_that_resolves_withdraws_the_approval_in_its_thread(bot, chat, model, alert):
    await alert(annotations={"summary": "The disk is at 99%"})
    request = await model.next()
    assert "The disk is at 99%" in request.last
    request.call("deploy", what="delete the old backups")
    thread = await opened(bot)
    await bot.approval(thread)

    await alert(endsAt=datetime.now(UTC).isoformat())
    request = await model.next()
    assert '"status": "resolved"' in request.last
    request.say("It has cleared by itself.")
    await bot.post(thread, "It has cleared by itself.")
    (opening,) = top_level(chat)
    assert "firing DiskFull" in opening.text and bot.said(thread, "resolved DiskFull")
    assert not bot.probes.started and len(bot.events(RunStarted)) == 1


@pytest.fixture(scope="module")
def gitea(request):
    with running_gitea(request.config.cache) as forge:
        yield forge


@pytest.mark.parametrize("way", ["webhook", "polling"])
async def test_a_failed_check_and_a_review_lead_to_a_fix_on_the_same_pull_request(bot, chat, model, hooks, gitea, way):  # noqa: F811
    repository = f"/repos/{USER}/{way}"
    bot.env["FORGE_TOKEN"] = gitea.token
    keys = 'poll_seconds = 0\nwebhook_secret = "${HOOK_SECRET}"' if way == "webhook" else "poll_seconds = 0.5"
    channel = f'[defaults]\nservices = ["forge"]\nproject = "{gitea.new_repository(way)}"'
    await hooks.start(toml=f'{gitea.table}reviewers = ["{USER}"]\n{keys}\n{channel}')
    if way == "webhook":
        config = {"url": f"http://127.0.0.1:{hooks.port}/hooks/forge", "content_type": "json", "secret": SECRET}
        hook = {"type": "gitea", "active": True, "events": ["status", "pull_request"], "config": config}
        gitea.api("POST", f"{repository}/hooks", hook)

    async def propose(request, word, number):
        request = await sh(model, request, f"echo {word} > greeting && git add . && git commit -qm {word}")
        request.call("pull_request", title="Greet people", body=f"It says {word}.")
        await chat.react(await bot.approval(thread, number), "✅")
        (await model.next()).say("Pushed.")
        await bot.idle(thread)
        [pull] = gitea.api("GET", f"{repository}/pulls")
        return gitea.api("GET", f"{repository}/branches/{pull['head']['ref']}")["commit"]

    thread, request = await bot.begin("add a greeting")
    first = await propose(request, "helo", 1)
    failure = {"state": "failure", "context": "spelling", "description": "helo is not a word"}
    gitea.api("POST", f"{repository}/statuses/{first['id']}", failure)
    request = await model.next()
    assert "> helo is not a word" in request.last
    await bot.post(thread, "The check spelling failed")
    assert (await propose(request, "hello", 2))["message"] == "hello\n"

    remark = {"path": "greeting", "new_position": 1, "body": "Use a capital."}
    gitea.api("POST", f"{repository}/pulls/1/reviews", {"event": "COMMENT", "comments": [remark]})
    assert "> In greeting, line 1\n> Use a capital." in (await model.next()).last
    assert len(bot.events(RunStarted)) == 3
