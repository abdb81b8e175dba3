"""Runs in pods, as the thread and the model meet them."""

import asyncio

import pytest

from bot.core.events import CallFinished
from tests.acp.conftest import FAKE_AGENT
from tests.fakes.service import TOKEN
from tests.real.cluster.images import PLAIN
from tests.services.conftest import begin, sh
from tests.workspace.conftest import alive, nap, until


def outcomes(bot):
    return [event.outcome for event in bot.events(CallFinished)]


async def follow_up(bot, thread, request, text="again"):
    request.say(f"Done before {text}.")
    await bot.post(thread, f"Done before {text}.")
    await bot.stage.say(thread, text)
    return await bot.model.next()


@pytest.mark.on("slack", "discord")
async def test_only_a_working_thread_has_a_pod_and_its_files_caches_and_undo_outlast_it(bot, chat, model, pods):
    await bot.start()
    thread, request = await bot.begin()
    assert not await pods.all()
    request = await sh(model, request, "mkdir node_modules; echo 1 | tee a node_modules/b ~/c /tmp/d; id -u")
    assert int(request.last.split()[-1]) > 10_000
    first = await pods.only()

    request.call("decide", question="Go on?")
    await bot.post(thread, "Go on?")
    await pods.until_none()
    await chat.say(thread, "yes")
    request = await sh(model, await model.next(), "cat a node_modules/b ~/c /tmp/d")
    assert request.last == "1\n1\n1\n1" and (await pods.only())["metadata"]["uid"] != first["metadata"]["uid"]

    request = await follow_up(bot, thread, request)
    assert not await pods.all()
    request = await sh(model, request, "echo 2 > a")
    request.say("Changed.")
    await bot.post(thread, "Changed.")
    await chat.say(thread, "!undo")
    await bot.post(thread, "as they were")
    await chat.say(thread, "look", files={"notes.txt": b"attached"})
    assert (await sh(model, await model.next(), "cat a .steerbot/*notes.txt")).last == "1\nattached"
    assert not bot.said(thread, "lost")


async def test_a_command_reaches_no_checkpoint_other_thread_or_part_of_the_cluster(bot, model, pods, serve):
    await bot.start()
    _, other = await bot.begin()
    other.call("shell", command="echo theirs > theirs; python3 -m http.server 8000", background=True)
    other = await sh(model, await model.next(), "until curl -sf localhost:8000/theirs; do sleep 0.05; done")
    assert other.last == "theirs"
    await asyncio.to_thread(
        pods.cluster.kubectl,
        "wait",
        "--namespace",
        pods.namespace,
        "--for=condition=Ready",
        "pods",
        "--selector=steerbot/owner!=probe",
    )
    theirs = (await pods.only())["status"]
    port, seen = await serve(host="10.77.0.1")
    places = [f"{theirs['podIP']}:8000", f"{theirs['hostIP']}:10250", "10.77.0.1:443", f"10.77.0.1:{port}"]
    dials = " ".join(f"(curl -sS -m 2 -o /dev/null {place} 2>&1 | grep -v -e '(28)' -e '(7)') &" for place in places)
    look = "find / -name proc -prune -o -print | grep -E '/(theirs|keeper.socket|serviceaccount|thread/checkpoints)$'"
    rights = "env | grep -e KUBERNETES -e SLACK; find / /usr /etc -maxdepth 0 -writable; grep CapEff /proc/self/status"
    request = await sh(model, (await bot.begin())[1], f"{dials} wait; ({look}) 2>&-; {rights}")
    assert request.last == "CapEff:\t0000000000000000" and not seen


async def test_where_no_policy_is_enforced_the_bot_says_why_and_every_command_asks(bot, chat, model, cluster):
    with cluster.namespace(enforcing=False) as open_namespace:
        await bot.start(kubernetes_namespace=open_namespace)
        finding = bot.host.workspaces.finding
        assert all(text in finding for text in ("the API server", "another pod", "unconfined", "network policy"))
        thread, request = await bot.begin()
        request.call("shell", command="echo ran")
        await chat.react(await bot.approval(thread), "✅")
        assert (await model.next()).last == "ran"


async def test_no_command_runs_in_a_pod_whose_policy_has_been_removed(bot, pods):
    await bot.start()
    pods.cluster.kubectl("delete", "networkpolicy", "deny-all", "--namespace", pods.namespace)
    thread, request = await bot.begin()
    request.call("shell", command="echo ran")
    await bot.post(thread, "Restore the network policy")
    assert outcomes(bot) == ["never started"]
    await pods.until_none()


async def test_protected_paths_hold_from_the_next_command_until_they_are_lifted(bot, chat, model):
    await bot.start()
    thread, request = await bot.begin()
    request = await sh(model, request, "mkdir -p db/migrations; echo 1 > db/migrations/a; echo 1 > '$(HOME)'")
    await chat.say(thread, "!protect db/migrations absent/file '$(HOME)'")
    request = await model.next()
    tries = ("echo 2 > db/migrations/a", "mv db gone", "rm -rf db/migrations", "echo 2 > absent/file", "rm '$(HOME)'")
    command = "; ".join(f"({each}) 2>&- && echo CHANGED" for each in tries) + "; echo 1 > db/b; cat db/*/a db/b"
    request = await sh(model, request, command)
    assert request.last == "1\n1"
    request.call("write_file", path="db/migrations/a", content="2")
    request = await model.next()
    assert "protected" in request.last
    request = await sh(model, await follow_up(bot, thread, request), command)
    assert request.last == "1\n1"

    await chat.say(thread, "!unprotect db/migrations absent/file '$(HOME)'")
    request = await model.next()
    request.call("write_file", path="absent", content="3")
    request = await sh(model, await model.next(), "echo 2 > db/migrations/a; ls -A; cat db/*/a absent")
    assert request.last == "$(HOME)\nabsent\ndb\n2\n3"


async def test_a_service_is_read_freely_and_written_once_approved_without_its_credential(bot, chat, model, service):
    thread, request = await begin(bot, service)
    request.call("shell", command=f"env; curl -sS {service.url}/a; curl -sS -d x {service.url}/b")
    approval = await bot.approval(thread)
    assert [each.method for each in service.received] == ["GET"]
    await chat.react(approval, "✅")
    said = (await model.next()).last
    assert said.endswith('{"did": "GET /a"}{"did": "POST /b"}') and "[secret]" not in said.replace("[secret]@", "")
    assert TOKEN not in said


async def test_an_approved_command_has_its_credential_and_nothing_that_earlier_ones_hid(bot, chat, model, pods):
    bot.env["DEPLOY_KEY"] = "a-deploy-key"
    await bot.start('[defaults]\ncredentials = ["DEPLOY_KEY"]')
    thread, request = await bot.begin()
    request = await sh(model, request, "echo shown > a; echo hid | tee /tmp/a /dev/shm/a; echo ${#DEPLOY_KEY}")
    assert request.last == "hid\n0"
    request.call("shell", command="cat a /tmp/a /dev/shm/a 2>&-; echo ${#DEPLOY_KEY}", outside=True)
    approval = await bot.approval(thread)
    await pods.until_none()
    await chat.react(approval, "✅")
    assert (await model.next()).last == "shown\n12"


async def test_a_file_is_edited_in_its_pod(bot, model):
    await bot.start()
    request = await sh(model, (await bot.begin())[1], r"printf 'one\r\ntwo\r\n' > a; chmod 755 a")
    request.call("edit_file", path="a", edits=[{"old": "two", "new": "three"}])
    assert (await sh(model, await model.next(), "stat -c %a a; cat -A a")).last == "755\none^M$\nthree^M$"


async def test_secrets_in_files_are_masked_before_any_cut_or_match(bot, model):
    await bot.start()
    token = bot.env["SLACK_BOT_TOKEN"]
    request = await sh(model, (await bot.begin())[1], f"echo {token[:6]}''{token[6:]} > leaked")
    request.call("search_files", pattern=f"{token[:9]}.")
    request = await model.next()
    assert "leaked" not in request.last
    request.call("search_files", pattern="secret")
    assert "leaked:1" in (await model.next()).last


async def test_a_channel_has_its_own_image_and_node_and_the_operators_skills(bot, model, pods, tmp_path):
    (skill := tmp_path / "skills/release").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: release\ndescription: How to release.\n---\nTag it.")
    selector = '{ "kubernetes.io/hostname" = "node2" }'
    channel = (
        f'image = "{PLAIN}"\nnode_selector = {selector}\nskills = "{skill.parent}"\nsetup = "echo made > by-setup"'
    )
    await bot.start(f"[defaults]\n{channel}")
    _, request = await bot.begin()
    assert "/skills/release/SKILL.md" in request.system
    request = await sh(model, request, "cat by-setup; tail -n 1 /skills/release/SKILL.md; [ ! -e /opt/steerbot ]")
    assert request.last == "made\nTag it." and (await pods.only())["spec"]["nodeName"] == "node2"


async def test_a_stop_kills_all_before_the_thread_is_told_and_the_files_stay(bot, chat, model, pods):
    await bot.start()
    thread, request = await bot.begin()
    mark = nap()
    request.call("shell", command=f"setsid sleep {mark}", background=True)
    (await model.next()).call("shell", command=f"echo kept > a; echo halfway; sleep 1{mark}")
    await until(lambda: [each for each in alive(f"1{mark}") if each.name() == "sleep"])
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")
    assert not alive(mark) and outcomes(bot) == ["ok", "killed"] and not await pods.all()
    await chat.say(thread, "look")
    request = await model.next()
    assert "halfway" in request.text and (await sh(model, request, "cat a")).last == "kept"


async def start_with_agent(bot, model):
    (program := bot.folder / "data/agent-home/agent.py").parent.mkdir(parents=True)
    program.write_text(FAKE_AGENT.read_text())
    bot.env = {name: value for name, value in bot.env.items() if name not in model.env}
    bot.env |= {"FOR_AGENT_MODEL_URL": model.url, "FOR_AGENT_MODEL_KEY": model.key}
    await bot.start(agent="/opt/steerbot/bin/python /run/agent-home/agent.py", allowed_hosts=model.url.split("/")[2])


async def test_an_external_agent_works_in_the_pod_and_resumes_in_the_next(bot, chat, model, pods):
    await start_with_agent(bot, model)
    thread, request = await bot.begin()
    request.call("tool", command="echo 1 > made; echo remembered")
    request = await follow_up(bot, thread, await model.next())
    assert "remembered" in request.text
    mark = nap()
    request.call("tool", command=f"[ -e made ] && sleep {mark}")
    await until(lambda: [each for each in alive(mark) if each.name() == "sleep"])
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")
    assert not alive(mark)
    await asyncio.wait_for(pods.until_none(), 30)
