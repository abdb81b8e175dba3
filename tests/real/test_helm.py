"""The chart on a real cluster, under its own rights and network policies."""

import asyncio
import json

import aiohttp
import pytest
import yaml
from aiohttp import web

from tests.fakes.service import TOKEN, FakeService
from tests.fakes.slack import APP_TOKEN, BOT_TOKEN
from tests.guides.reader import ROOT, Reader
from tests.real.cluster.release import CHART, NAME, from_pods, release_on
from tests.services.conftest import new_repository, sh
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


@pytest.fixture
async def unprepared(cluster, chat, model, tmp_path):
    """A release with no namespace yet, in a folder that stands for a clone."""
    (tmp_path / "manifests").symlink_to(ROOT / "manifests")
    async with release_on(cluster, chat, model, tmp_path, has_namespace=False) as release:
        yield release


@pytest.mark.parametrize("wire", ["anthropic"])
async def test_the_guide_installs_a_bot_that_serves_the_main_job(cluster, unprepared, chat, model, service):
    release = unprepared
    new_repository(service, "example/shop")
    own = {"xoxb-your-token": BOT_TOKEN, "xapp-your-token": APP_TOKEN, "sk-ant-your-key": model.key}
    own |= {"your-forge-token": TOKEN, "https://git.example.com": from_pods(service.url)}
    own |= {"postgresql://steerbot:PASSWORD@db.example.com/steerbot": release.env["STEERBOT_DATABASE_URL"]}
    own |= {"registry.example.com/steerbot:1": release.values["image"], "U0123ABCD": chat.ids["alice"]}
    reader = Reader("cluster", release, own | {"namespace steerbot": f"namespace {release.namespace}"})

    # There is no Docker or registry here: the cluster has built this file itself.
    assert reader.takes("sh").text.startswith("docker build -f manifests/Dockerfile ")
    surroundings = {name: release.env[name] for name in ("SLACK_API_URL", "STEERBOT_KUBERNETES_CPU_REQUEST")}
    surroundings["ANTHROPIC_API_BASE"] = from_pods(model.url)
    (release.folder / "secrets.env").write_text("".join(f"{name}={value}\n" for name, value in surroundings.items()))
    reader.saves("secrets.env")
    reader.saves("steerbot.toml")
    model.auto = lambda request: request.say("OK")
    reader.reads(await reader.runs_shell(cluster.run))
    model.auto = None
    await release.has_started()
    assert len({pod["spec"]["nodeName"] for pod in (await release.replicas()).values()}) == 2

    await reader.acts()
    request = await sh(model, await model.next(), "cat README; uname -n; env")
    pods = await release.pods(release.workspaces)
    assert "A shop." in request.last and TOKEN not in request.last
    assert [name for name in pods if name in request.last]

    await reader.acts()
    request = await model.next()
    assert reader.message.text in request.last
    request.call("shell", command="echo 5 > price; git add price; git commit -qm Price; git push -q origin HEAD:main")
    await reader.sees()
    await reader.sees()
    assert "+5" in reader.post.text and not service.writes
    await reader.acts()
    request = await model.next()
    assert git(service.folder / "example/shop.git", "show", "main:price") == "5\n"

    mark = f"endless-{release.namespace}"
    request.call("shell", command=f"setsid bash -c 'exec -a {mark} sleep 600' & sleep 600")
    await until(lambda: asyncio.to_thread(cluster.is_running, mark))
    await reader.acts()
    await reader.sees()
    await release.card(reader.thread, "Stopped ·")
    assert not cluster.is_running(mark)
    await until(release.has_no_workspace)
    assert reader.is_done and "Traceback" not in release.log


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
