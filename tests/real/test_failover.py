"""Takeovers that wait for the default lease to run out, with real processes and a PostgreSQL of their own."""

import asyncio
import json
import signal
import time
from datetime import UTC, datetime

import pytest

from tests.acp.conftest import alive, install_fake_agent
from tests.failover.fleet import Fleet
from tests.failover.test_forwarding import hook
from tests.fakes.forks import fork_steerbot
from tests.fakes.postgres import Postgres
from tests.fakes.stages.discord import DiscordStage
from tests.loop.conftest import Project
from tests.proof.process import eventually
from tests.rig import clean_environment
from tests.tools.test_mcp import OURS
from tests.triggers.conftest import SECRET, table, top_level
from tests.workspace.image import ENGINE_SETTINGS, IMAGE, build_image

WAIT_FOR_GO = "touch started; until [ -e go ]; do sleep 0.01; done"
LAPSED = "no longer runs"


@pytest.fixture
def server():
    with Postgres() as server:
        yield server


@pytest.fixture
async def fleet(chat, model, tmp_path, server):
    async with server.database() as url, Fleet(chat, model, tmp_path, url) as fleet:
        yield fleet
    assert not fleet.tracebacks()


async def stored(fleet):
    [(count,)] = await fleet.sql("SELECT count(*) FROM journal")
    return count


@pytest.mark.on("slack", "discord")
@pytest.mark.parametrize(("fault", "seconds"), [("crash", 10), ("freeze", 20), ("partition", 20)])
async def test_the_standby_takes_over_in_time_and_finds_the_commands_dead(fleet, chat, model, fault, seconds):
    leader, standby = await fleet.pair()
    await standby.answers("/ready", 200)
    thread = await fleet.begin_endless_command(leader)

    began = time.monotonic()
    fleet.strike(leader, fault)
    await fleet.until_led_by(standby)
    assert not fleet.commands_alive()
    await standby.logs("Connected to")
    assert time.monotonic() - began < seconds
    request = await model.next()
    assert "May have run" in request.last
    request.say("All done.")
    await standby.card(thread, "Done")
    if fault == "crash":
        return

    await fleet.until_quiet()
    before = await stored(fleet), [post.text for post in chat.posts(thread)]
    leader.thaw()
    leader.wire.mend()
    await leader.logs("Standing by")
    await leader.answers("/ready", 200)
    assert (await stored(fleet), [post.text for post in chat.posts(thread)]) == before
    assert (leader.workspace() / "deployed").read_text() == "once\n"

    await standby.stop()
    await chat.say(thread, "one more thing", wait=False)
    assert "one more thing" in (await model.next()).last


@pytest.mark.on("slack", "discord")
async def test_what_a_frozen_leader_had_received_comes_to_nothing_when_it_wakes(fleet, chat, model):
    leader, standby = await fleet.pair()
    _, thinking = await leader.begin("think")
    thread, request = await leader.begin("deploy")
    request.call("shell", command="echo once >> deployed", outside=True)
    prompt = await leader.approval(thread)
    leader.freeze()
    thinking.say("The stale answer.")
    approving = asyncio.create_task(chat.react(prompt, "✅"))
    model.auto = lambda request: request.say("The fresh answer.")
    await standby.post(thread, "The fresh answer.")

    leader.thaw()
    await leader.logs("Standing by")
    await approving
    [deployed] = leader.folder.glob("data/workspaces/*/files/deployed")
    assert deployed.read_text() == "once\n"
    assert not await fleet.sql("SELECT 1 FROM journal WHERE event LIKE '%stale answer%'")


async def test_an_external_agent_and_an_mcp_server_die_while_their_leader_is_frozen(fleet, model, tmp_path):
    fleet.env |= install_fake_agent(tmp_path, model) | dict.fromkeys(model.env, "")
    fleet.toml = f"[mcp.ours]\ncommand = {json.dumps(list(OURS))}"
    leader = await fleet.leader(agent="fake-agent", allowed_hosts=model.url.split("/")[2])
    await leader.begin()

    def survivors():
        return [each for each in leader.descendants() if "mcp_server" in str(each.cmdline())] + alive(agent)

    agent = str(tmp_path / "programs/fake-agent")
    assert await eventually(lambda: alive(agent) and len(survivors()) > len(alive(agent)))
    leader.freeze()
    assert await eventually(lambda: not survivors(), 8)
    leader.thaw()
    await model.next()  # with nobody standing by, it takes the lease again


async def test_a_container_dies_with_its_frozen_leader_who_later_spares_the_next_ones(
    fleet, model, tmp_path, monkeypatch
):
    (tmp_path / "containers.conf").write_text(ENGINE_SETTINGS)
    fleet.env["CONTAINERS_CONF"] = str(tmp_path / "containers.conf")
    monkeypatch.setenv("CONTAINERS_CONF", fleet.env["CONTAINERS_CONF"])
    await asyncio.to_thread(build_image)
    leader, standby = await fleet.pair(sandbox="podman", sandbox_image=IMAGE)
    _, request = await leader.begin()
    request.call("shell", command=f"touch first; sh -c 'sleep 600; : {fleet.mark}'")
    await leader.file_appears("first")
    assert await eventually(fleet.commands_alive)
    leader.freeze()
    await fleet.until_led_by(standby)
    assert not fleet.commands_alive()

    (await model.next()).call("shell", command=f"{WAIT_FOR_GO}; echo spared")
    await standby.file_appears("started")
    leader.thaw()
    await leader.logs("Standing by")
    assert await leader.stop() == 0
    (standby.workspace() / "go").touch()
    assert (await model.next()).last == "spared"
    await standby.stop()


async def test_a_loop_is_handed_to_a_leader_with_its_data_folder_and_refused_beside_another(
    fleet, chat, model, tmp_path
):
    leader, standby = await fleet.leader(), await fleet.standby(own_disk=True)
    project = Project(tmp_path, model).root

    def loop_beside(server):
        return fork_steerbot("loop", "--notify", chat.channel, env=clean_environment() | server.env, cwd=project)

    _, error = await (await loop_beside(standby)).communicate()
    assert b"no `steerbot serve` with this data folder" in error
    command = await loop_beside(leader)
    await model.next()
    await leader.stop()
    _, error = await command.communicate()
    assert b"`steerbot serve` has gone" in error
    [thread] = {post.thread for post in top_level(chat)}
    await standby.post(thread, "Run `steerbot loop` there")


async def test_a_terminal_that_was_suspended_past_its_lease_says_so_and_the_next_resumes_its_run(fleet, model):
    leader = await fleet.leader()
    options = {"env": clean_environment() | leader.env, "cwd": leader.folder}
    command = await fork_steerbot("run", "do the job", **options)
    (await model.next()).call("shell", command=fleet.endless)
    assert await eventually(fleet.commands_alive)
    command.send_signal(signal.SIGSTOP)
    assert await eventually(lambda: not fleet.commands_alive(), 8)
    command.send_signal(signal.SIGCONT)
    _, error = await command.communicate()
    assert command.returncode == 1 and LAPSED in error.decode() and b"Traceback" not in error

    model.auto = lambda request: request.say(f"Resumed. {request.last}")
    said, _ = await (await fork_steerbot("chat", "--continue", **options)).communicate()
    assert b"Resumed. May have run" in said


async def test_servers_that_are_cut_off_stay_live_and_still_obey_sigterm(fleet):
    leader, standby = await fleet.pair()
    await fleet.begin_endless_command(leader)
    for each in fleet.servers:
        each.wire.go_silent()
    for each in fleet.servers:
        await each.answers("/ready", 503)
        assert (await each.get("/live"))[0] == 200
    async with asyncio.timeout(20):
        assert await asyncio.gather(leader.stop(), standby.stop()) == [0, 0]
    assert not fleet.commands_alive()


@pytest.mark.parametrize("how", ["restart", "crash"])
async def test_an_approved_command_outlasts_a_quick_restart_of_the_database(fleet, chat, model, server, how):
    leader, standby = await fleet.pair()
    thread, request = await leader.begin()
    request.call("shell", command=f"{WAIT_FOR_GO}; echo pushed", outside=True)
    await chat.react(await leader.approval(thread), "✅")
    await leader.file_appears("started")
    await asyncio.to_thread(server.stop if how == "restart" else server.kill)
    (leader.workspace() / "go").touch()
    await chat.say(thread, "!fyi the database is away", wait=False)
    await asyncio.to_thread(server.start)
    request = await model.next()
    assert request.results == ["pushed"] and LAPSED not in leader.log and not await standby.leads()


@pytest.mark.on("slack", "discord")
async def test_through_a_long_outage_a_stop_holds_nothing_is_lost_and_the_leader_stays(fleet, chat, model, server):
    leader, standby = await fleet.pair()
    thread = await fleet.begin_endless_command(leader)
    await asyncio.to_thread(server.stop)
    await chat.say(thread, "stop", "bob", wait=False)
    assert await eventually(lambda: not fleet.commands_alive(), 3)
    await leader.logs(LAPSED)
    task = await chat.mention("a task from the outage", wait=False)
    for each in fleet.servers:
        assert [(await each.get(path))[0] for path in ("/live", "/ready", "/health")] == [200, 503, 503]
    assert not task.reactions
    await asyncio.sleep(3)  # until the lease is free for anyone

    await asyncio.to_thread(server.start)
    assert "a task from the outage" in (await model.next()).last
    await leader.post(thread, "Stopped by bob")
    await standby.answers("/ready", 200)
    assert (await leader.leads(), await standby.leads()) == ({chat.name}, set())


@pytest.mark.parametrize("fault", ["crash", "freeze", "partition"])
async def test_schedules_that_are_due_around_a_takeover_fire_once(fleet, chat, model, fault):
    first = int(time.time()) + 12
    moments = [datetime.fromtimestamp(first + 2 * number, UTC).isoformat() for number in range(7)]
    tasks = [f'task = "Check number {number}."' for number in range(7)]
    fleet.toml = "".join(
        table(chat, f'at = "{moment}"', name=f"check{number}", task=tasks[number])
        for number, moment in enumerate(moments)
    )
    model.auto = lambda request: request.say("Checked.")
    leader, standby = await fleet.pair()
    await leader.until(lambda: top_level(chat))
    fleet.strike(leader, fault)
    await fleet.until_led_by(standby)
    if fault != "crash":
        leader.thaw()
        leader.wire.mend()
    await standby.until(lambda: len([post for post in top_level(chat) if standby.said(post.thread, "Checked.")]) == 7)
    await fleet.until_quiet()
    assert len(top_level(chat)) == len(await fleet.sql("SELECT 1 FROM journal WHERE kind = 'RunStarted'")) == 7


async def test_two_platforms_can_have_two_leaders_and_each_webhook_finds_its_own(fleet, chat, model):
    discord = DiscordStage()
    await discord.start()
    try:
        fleet.env["HOOK_SECRET"] = SECRET
        fleet.toml = table(chat, 'secret = "${HOOK_SECRET}"')
        of_slack = await fleet.leader(webhook_port=0)
        of_discord = await fleet.standby(env=discord.env, webhook_port=0, allowed_users="*")
        await of_discord.logs("Connected to Discord")
        assert (await of_slack.leads(), await of_discord.leads()) == ({"slack"}, {"discord"})
        assert await hook(of_discord, "disk is full") == (202, "started")
        assert "disk is full" in (await model.next()).text
        task = await discord.mention("hello from Discord")
        request = await model.next()

        await of_slack.stop()
        await of_discord.logs("Connected to Slack")
        request.say("Undisturbed.")
        await discord.until(lambda: any(post.text == "Undisturbed." for post in discord.posts(task.thread)))
        assert await of_discord.leads() == {"slack", "discord"}
    finally:
        await discord.close()
