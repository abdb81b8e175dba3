"""Pods that do not start, vanish, fall silent or are left behind."""

import asyncio
import itertools
import signal

import pytest

from bot.workspace.base import FilesLost, WorkspaceSpec
from bot.workspace.kubernetes import account, progress
from bot.workspace.shelving.desk import Desk
from bot.workspace.shelving.holdings import ShelfFailed
from tests.real.cluster import images
from tests.real.pods.conftest import keeper_of
from tests.real.pods.test_runs import outcomes, start_with_agent
from tests.rig import Served
from tests.services.conftest import begin, sh
from tests.workspace.conftest import alive, nap, until

NO_PYTHON = "localhost/no-python:1"


def sleeping(mark):
    return until(lambda: [each for each in alive(mark) if each.name() == "sleep"])


async def saved(bot, thread):
    """Until the shelf has all that the thread has done, which would otherwise take a moment."""
    workspaces = bot.host.workspaces
    (pod,) = await workspaces._site.cluster.find({"steerbot/owner": await workspaces._site.owner("slack")})
    scope = pod["metadata"]["annotations"]["steerbot/scope"]
    before = await workspaces._site.depot.note(scope)
    async with asyncio.timeout(30):
        while await workspaces._site.depot.note(scope) == before:
            await asyncio.sleep(0.02)


@pytest.mark.parametrize(
    ("key", "on_card", "ending"),
    [
        ('node_selector = { pool = "absent" }', "no node can take it", "node selector"),
        ('image = "localhost/missing:1"', "cannot be pulled", "localhost/missing:1"),
        (f'image = "{NO_PYTHON}"', "", "must have python3"),
        ('runtime_class = "absent"', "", 'RuntimeClass "absent" not found'),
    ],
)
async def test_a_pod_that_cannot_start_shows_on_the_card_and_ends_the_run_with_the_reason(
    bot, pods, monkeypatch, key, on_card, ending
):
    image = images.plain()
    image.config["config"] = {"Env": ["PATH=/nowhere"]}
    pods.cluster._import(image, NO_PYTHON, whole=False)
    monkeypatch.setitem(progress._PULLS, "ErrImagePull", 8)
    await bot.start(f"[defaults]\n{key}", kubernetes_start_timeout=12)
    thread, request = await bot.begin()
    request.call("shell", command="echo ran")
    await bot.card(thread, on_card)
    assert ending in (await bot.post(thread, "Failed:")).text and outcomes(bot) == ["never started"]
    await pods.until_none()


async def test_a_stop_does_not_wait_for_a_pod_that_has_no_node(bot, chat, pods):
    await bot.start('[defaults]\nnode_selector = { pool = "absent" }')
    thread, request = await bot.begin()
    request.call("shell", command="echo ran")
    await bot.card(thread, "no node can take it")
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")
    assert not await pods.all()


async def test_a_deleted_pod_loses_only_its_running_call_and_everyone_hears_which(bot, model, pods):
    await bot.start()
    thread, request = await bot.begin()
    request = await sh(model, request, "echo first > a")
    await saved(bot, thread)
    mark = nap()
    request.calls(("shell", {"command": f"echo second > b; sleep {mark}"}), ("shell", {"command": "echo third > c"}))
    await sleeping(mark)
    await pods.delete()
    request = await model.next()
    assert outcomes(bot) == ["ok", "may have run", "held"]
    for told in (request.last, (await bot.post(thread, "pod was lost")).text):
        assert "echo second" in told and "echo first" not in told and "echo third" not in told
    assert (await sh(model, request, "ls")).last == "a" and len(bot.said(thread, "pod was lost")) == 1


async def test_a_stop_that_cannot_reach_its_pod_says_so_and_the_services_close(bot, chat, model, pods, service):
    thread, request = await begin(bot, service)
    mark = nap()
    wait = f"sleep {mark} & until [ -e /tmp/go ]; do sleep 0.01; done"
    request.call("shell", command=f"curl -s {service.url}/before; {wait}; curl -s {service.url}/after; wait")
    await sleeping(mark)
    keeper = keeper_of(await pods.only())
    keeper.send_signal(signal.SIGSTOP)
    try:
        await chat.say(thread, "stop")
        await bot.post(thread, "Stopped by")
        assert bot.said(thread, "cannot confirm") and outcomes(bot) == ["may have run"] and alive(mark)
        open(f"/proc/{keeper.pid}/root/data/workspaces/thread/tmp/go", "w").close()  # noqa: PTH123
    finally:
        keeper.send_signal(signal.SIGCONT)
    await until(lambda: not alive(mark))
    assert [each.target for each in service.received] == ["/before"]
    await pods.until_none()


async def test_a_call_on_a_lost_node_may_have_run_and_the_work_goes_on_elsewhere(bot, model, pods):
    await bot.start()
    thread, request = await bot.begin()
    request = await sh(model, request, "echo first > a")
    await saved(bot, thread)
    mark = nap()
    request.call("shell", command=f"echo second > b; sleep {mark}")
    await sleeping(mark)
    node = (await pods.only())["spec"]["nodeName"]
    await asyncio.to_thread(pods.cluster.kill_node, node)
    try:
        request = await model.next(timeout=60)
        assert outcomes(bot) == ["ok", "may have run"] and "echo second" in request.last
        assert (await sh(model, request, "ls")).last == "a" and (await pods.only())["spec"]["nodeName"] != node
    finally:
        await asyncio.to_thread(pods.cluster.start_node, node)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
async def test_commands_die_with_their_bot_and_the_next_one_loses_no_file(
    chat, model, tmp_path, pods, pod_settings, blow
):
    served = Served(chat, model, tmp_path)
    served.env["KUBECONFIG"] = str(pods.cluster.folder / "kubeconfig")
    try:
        await served.start(**pod_settings)
        thread, request = await served.begin()
        mark = nap()
        request.call("shell", command=f"echo unsaved > a; sleep {mark}")
        await sleeping(mark)
        served.process.send_signal(blow)
        await until(lambda: not alive(mark))
        await served.kill() if blow == signal.SIGSTOP else await served.process.wait()
        await served.start()
        request = await model.next()
        assert "May have run" in request.text and (await sh(model, request, "cat a")).last == "unsaved"
        assert not served.said(thread, "pod was lost")
    finally:
        await served.stop()
    await pods.until_none()


async def test_an_orphan_is_saved_and_collected_but_not_a_pod_in_use_or_another_bots(open_workspaces, pods, tmp_path):
    ours, theirs = await open_workspaces(), await open_workspaces(data_dir=tmp_path / "other")
    orphan, in_use, other = (
        ours.get("t:1", WorkspaceSpec()),
        ours.get("t:2", WorkspaceSpec()),
        theirs.get("t:1", WorkspaceSpec()),
    )
    async with in_use.one_sandbox(), other.one_sandbox():
        async with orphan.one_sandbox():
            for each in (in_use, other, orphan):
                await each.run("echo kept > a")
            ours.vouch("t", 0)  # as when a lease runs out: the pod is left as it is
        await ours.collect()
        assert len(await pods.all()) == 3
        ours.vouch("t", 600)
        await ours.collect()
        assert len(await pods.all()) == 2
    again = ours.get("t:1", WorkspaceSpec())
    assert await again.loss() is None and await again.read("a", 10) == b"kept\n"


async def test_a_container_that_has_ended_is_replaced_with_its_files(workspace):
    async with workspace.one_sandbox():
        mark = nap()
        command = asyncio.create_task(workspace.run(f"echo kept > a; sleep {mark}"))
        await sleeping(mark)
        (usher,) = (each for each in alive(mark)[0].parents() if "usher.main" in " ".join(each.cmdline()))
        usher.kill()  # as the kernel does to all of a container that runs out of memory
        assert "STEERBOT_SANDBOX_MEMORY_MB" in (await command).output
        assert (await workspace.run("cat a")).output == "kept\n" and await workspace.loss() is None


async def test_a_pod_whose_files_can_never_be_saved_goes_in_the_end_and_that_is_told(
    open_workspaces, pods, monkeypatch
):
    workspaces = await open_workspaces()
    workspace = workspaces.get("t:1", WorkspaceSpec())
    await workspace.run("echo saved > a")
    await workspace.run("mkdir -p $(printf 'd/%.0s' $(seq 3000))")
    await workspaces.collect()
    assert (await workspace.run("ls")).output == "a\nd\n"
    monkeypatch.setattr(account, "GIVE_UP_SECONDS", 0)
    await workspaces.collect()
    assert not await pods.all() and "could not be saved" in (await workspace.loss()).why
    with pytest.raises(FilesLost):
        await workspace.run("ls")
    await workspace.forget_loss()
    assert (await workspace.run("ls")).output == "a\n"


async def test_an_external_agent_hears_of_its_lost_pod_and_goes_on(bot, model, pods):
    await start_with_agent(bot, model)
    thread, request = await bot.begin()
    mark = nap()
    request.call("tool", command=f"sleep {mark}")
    await sleeping(mark)
    await pods.delete()
    request = await model.next()
    assert "pod was lost" in request.last and outcomes(bot) == ["may have run"]
    request.say("Going on.")
    await bot.post(thread, "Going on.")


@pytest.mark.parametrize("request_number", [1, 3])
async def test_a_pod_waits_for_a_database_that_fails_while_it_starts_or_saves(bot, model, monkeypatch, request_number):
    answer, numbers = Desk.answer, itertools.count(1)

    async def failing_once(self, request: bytes):
        if next(numbers) == request_number:
            raise ShelfFailed("Cannot reach PostgreSQL.")
        return await answer(self, request)

    monkeypatch.setattr(Desk, "answer", failing_once)
    await bot.start()
    assert (await sh(model, (await bot.begin())[1], "echo ran")).last == "ran" and next(numbers) > request_number + 1
