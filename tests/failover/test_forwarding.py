"""Whichever process a load balancer picks, the leader gets the request."""

import json
import socket
import time

import aiohttp
from slack_sdk.signature import SignatureVerifier

from tests.fakes.slack import BOT_USER, TEAM
from tests.triggers.conftest import SECRET, table

SIGNING_SECRET = "signing-5c1e07b9"


def over_http():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        port = trial.getsockname()[1]
    return {"SLACK_APP_TOKEN": "", "SLACK_SIGNING_SECRET": SIGNING_SECRET, "SLACK_HTTP_PORT": str(port)}


async def post(url, body, headers):
    async with aiohttp.request("POST", url, data=body, headers=headers) as reply:
        return reply.status, (await reply.text()).strip()


async def hook(server, text, secret=SECRET):
    headers = {"Authorization": f"Bearer {secret}", "Idempotency-Key": text}
    return await post(f"{server.hooks_url}/watch", json.dumps({"text": text}), headers)


async def mention(server, chat, text, secret=SIGNING_SECRET):
    """Returns the status."""
    said = chat.fake.add(chat.channel, None, {"user": chat.ids["alice"], "text": f"<@{BOT_USER}> {text}"}, text)
    body = json.dumps({"type": "event_callback", "team_id": TEAM, "event": said.raw | {"channel": chat.channel}})
    stamp = str(int(time.time()))
    signature = SignatureVerifier(secret).generate_signature(timestamp=stamp, body=body)
    headers = {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": signature, "Content-Type": "application/json"}
    status, _ = await post(f"http://127.0.0.1:{server.env['SLACK_HTTP_PORT']}/slack/events", body, headers)
    if status != 200:
        chat.fake.remove(said)
    return status


async def test_a_standby_passes_on_webhooks_and_slacks_requests_and_takes_them_itself_once_it_leads(fleet, chat, model):
    fleet.env["HOOK_SECRET"] = SECRET
    fleet.toml = table(chat, 'secret = "${HOOK_SECRET}"')
    leader = await fleet.leader(env=over_http(), webhook_port=0, lease_seconds=300)
    standby = await fleet.standby(env=over_http(), webhook_port=0)

    assert (await hook(standby, "forged", secret="wrong"))[0] == 401
    assert await hook(standby, "disk is full") == (202, "started")
    assert await hook(leader, "disk is full") == (202, "repeat")
    assert "disk is full" in (await model.next()).text
    assert await mention(standby, chat, "forged", secret="wrong") == 401
    assert await mention(standby, chat, "by the standby") == 200
    assert "by the standby" in (await model.next()).text

    await leader.kill()
    status, why = await hook(standby, "nobody leads")
    assert status == 503 and "cannot be reached" in why
    assert await mention(standby, chat, "nobody leads") == 503

    # As with two machines that each advertise 127.0.0.1.
    own_door = standby.hooks_url.removesuffix("/hooks")
    await fleet.sql(f"UPDATE leases SET address = '{json.dumps({'webhooks': own_door})}'")
    status, why = await hook(standby, "in a circle")
    assert status == 503 and "STEERBOT_ADVERTISE_HOST" in why

    await fleet.expire_leases()
    await standby.logs("Connected to")
    assert await hook(standby, "disk is full") == (202, "repeat")
    assert await mention(standby, chat, "at last") == 200
