"""The chart on a real cluster, under its own rights and network policies."""

import asyncio
import json

import aiohttp
import pytest
import yaml
from aiohttp import web

from tests.fakes.service import TOKEN, FakeService
from tests.real.cluster.release import CHART, NAME, from_pods
from tests.services.conftest import new_repository, prompt_text, sh
from tests.triggers.conftest import SECRET, table
from tests.workspace.conftest import git

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
async def service(tmp_path):
    server = await FakeService(tmp_path / "service").start(tls=False)
    yield server
    await server.close()


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.2)


async def test_one_install_serves_the_main_job(cluster, release, chat, model, service):
    new_repository(service, "acme/shop")
    url = from_pods(service.url)
    forge = f'[services.forge]\nkind = "gitea"\nurl = "{url}"\ntoken = "${{OPS_TOKEN}}"\n'
    release.values["config"] = f'{forge}[defaults]\nservices = ["forge"]\nproject = "{url}/acme/shop.git"\n'
    await release.install()
    assert len({pod["spec"]["nodeName"] for pod in (await release.replicas()).values()}) == 2

    thread, request = await release.begin("fix the price")
    request = await sh(model, request, "cat README; uname -n; env")
    pods = await release.pods(release.workspaces)
    assert "A shop." in request.last and TOKEN not in request.last
    assert [name for name in pods if name in request.last]

    await chat.say(thread, "make it 5")
    request = await model.next()
    assert "make it 5" in request.last
    request.call("shell", command="echo 5 > price; git add price; git commit -qm Price; git push -q origin HEAD:main")
    prompt = await release.approval(thread)
    assert "+5" in prompt_text(release, thread) and not service.writes
    await chat.react(prompt, "✅")
    request = await model.next()
    assert git(service.folder / "acme/shop.git", "show", "main:price") == "5\n"

    mark = f"endless-{release.namespace}"
    request.call("shell", command=f"setsid bash -c 'exec -a {mark} sleep 600' & sleep 600")
    await until(lambda: asyncio.to_thread(cluster.is_running, mark))
    await chat.say(thread, "stop")
    await release.card(thread, "Stopped ·")
    assert not cluster.is_running(mark)
    await until(release.has_no_workspace)

    model.auto = lambda request: request.say("OK")
    doctor = await release.kubectl("exec", f"deploy/{NAME}", "--", "steerbot", "doctor")
    assert release.workspaces in doctor and "unconfined" not in doctor
    assert "Traceback" not in release.log


async def test_an_upgrade_hands_over_without_killing_an_approved_action(release, chat, model, service):
    may_finish = asyncio.Event()

    async def deploy(http, request):
        await may_finish.wait()
        return web.Response(text="version 2 is live")

    service.routes["POST /deploy"] = deploy
    await release.install()
    before = await release.replicas()
    thread, request = await release.begin()
    request = await sh(model, request, "echo kept > notes")
    request.call("shell", command=f"curl -sS -X POST {from_pods(service.url)}/deploy", outside=True)
    await chat.react(await release.approval(thread), "✅")
    await service.until(lambda: service.writes)

    release.configure(max_steers=7)
    upgrade = asyncio.create_task(release.helm("upgrade"))
    async with asyncio.timeout(180):
        while "Shutting down. Running calls in 1 thread" not in release.log:
            await asyncio.sleep(0.2)
    may_finish.set()
    request = await model.next(60)
    assert "version 2 is live" in request.results[-1]
    await upgrade

    model.auto = lambda request: request.say(request.last) if "kept" in request.last else read_notes(request)
    read_notes(model.requests[-1])
    await release.post(thread, "kept")
    assert len(service.writes) == 1
    assert not before.keys() & (await release.replicas()).keys()
    assert "may have run" not in model.requests[-1].text and "Traceback" not in release.log


def read_notes(request):
    request.call("shell", command="cat notes")


async def test_only_webhooks_get_in_and_the_bot_may_do_only_what_it_needs(release, chat, model):
    release.env["HOOK_SECRET"] = SECRET
    # The test's own address. Replicas are let in besides, or the standby could not pass a request on.
    release.values["networkPolicy"] = {"webhooksFrom": [{"ipBlock": {"cidr": "10.77.0.1/32"}}]}
    release.values |= {"webhooks": {"enabled": True}, "config": table(chat, 'secret = "${HOOK_SECRET}"')}
    await release.install()
    (endpoints,) = json.loads(await release.kubectl("get", "endpointslices", "--output=json"))["items"]
    addresses = [each["addresses"][0] for each in endpoints["endpoints"] if each["conditions"]["ready"]]
    assert len(addresses) == 2
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {SECRET}"}) as session:
        for address in addresses:
            url = f"http://{address}:{endpoints['ports'][0]['port']}/hooks/watch"
            async with session.post(url, json={"text": f"alert at {address}"}) as reply:
                assert reply.status == 202
            assert f"alert at {address}" in (await model.next()).text
            with pytest.raises(TimeoutError):
                await session.get(f"http://{address}:9464/metrics", timeout=aiohttp.ClientTimeout(2))

    async def rights(account, namespace):
        who = f"--as=system:serviceaccount:{release.namespace}:{account}"
        listing = await release.kubectl("auth", "can-i", "--list", who, namespace=namespace)
        return {" ".join(line.split()) for line in listing.splitlines()}

    assert await rights(NAME, release.namespace) == await rights("default", release.namespace)
    granted = await rights(NAME, release.workspaces) - await rights("default", release.workspaces)
    assert granted == {"pods [] [] [create get list delete]", "pods/exec [] [] [get create]"}


def render(cluster, namespace, **values):
    given = yaml.dump({"image": "localhost/steerbot:1"} | values)
    return cluster.helm("template", NAME, CHART, "--namespace", namespace, "--values=-", input=given)


def test_the_cluster_accepts_every_option_and_text_stays_text(cluster, namespace):
    peers = [{"namespaceSelector": {"matchLabels": {"team": "ops"}}}]
    text = '{{ .Release.Name }} $(HOME) "a": |\n---\nkind: é'
    rendered = render(
        cluster,
        namespace,
        config=text,
        env={"NOTE": text, "STEERBOT_MAX_RUN_TOKENS": 30_000_000, "STEERBOT_TRACES": True},
        imagePullSecrets=["one", "two"],
        webhooks={"enabled": True},
        slackHttp={"enabled": True},
        workspaces={"namespace": namespace, "nodeSelector": {"pool": "builds"}, "quota": {"pods": 5}},
        networkPolicy={"webhooksFrom": peers, "metricsFrom": peers, "egress": [{"to": peers}]},
        hostAliases=[{"ip": "127.0.0.1", "hostnames": ["git.example.com"]}],
        extraVolumes=[{"name": "extra", "emptyDir": {}}],
        extraVolumeMounts=[{"name": "extra", "mountPath": "/extra"}],
    )
    cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "--filename=-", input=rendered)
    objects = {each["kind"]: each for each in yaml.safe_load_all(rendered) if each}
    assert not objects.keys() & {"Secret", "Namespace", "ClusterRole"}
    assert objects["ConfigMap"]["data"] == {"steerbot.toml": text}
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    env = {each["name"]: each.get("value") for each in container["env"]}
    assert env["NOTE"] == text.replace("$", "$$")
    assert (env["STEERBOT_MAX_RUN_TOKENS"], env["STEERBOT_TRACES"]) == ("30000000", "true")
    assert env["STEERBOT_KUBERNETES_NODE_SELECTOR"] == "pool=builds"


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"image": ""}, "manifests/Dockerfile"),
        ({"replica": 3}, "'replica' not allowed"),
        ({"env": {"SLACK_BOT_TOKEN": "xoxb-hidden"}}, "Put it in existingSecret"),
        ({"env": {"OPS_URL": "https://bot:hidden@example.com"}}, "Put it in existingSecret"),
        ({"env": {"STEERBOT_SANDBOX": "none"}}, "is set by the chart"),
    ],
)
def test_wrong_values_are_refused(cluster, values, remedy):
    with pytest.raises(RuntimeError, match=remedy) as refusal:
        render(cluster, "default", **values)
    assert "hidden" not in str(refusal.value)
