"""Real processes on one PostgreSQL. Those that must wait for a lease to run out are in tests/real/test_failover.py."""

import pytest

from tests.proof.process import eventually

WAIT_FOR_GO = "touch started; until [ -e go ]; do sleep 0.01; done"


@pytest.mark.on("slack", "discord")
async def test_after_kill_9_the_standby_resumes_the_run_and_repeats_nothing(fleet, chat, model):
    leader, standby = await fleet.pair()
    await standby.answers("/ready", 200)
    assert (await leader.leads(), await standby.leads()) == ({chat.name}, set())
    assert [(await server.get("/health"))[0] for server in fleet.servers] == [200, 503]
    thread = await fleet.begin_endless_command(leader)

    await leader.kill()
    await chat.say(thread, "check it first", wait=False)
    model.auto = lambda request: request.say(f"I read: {request.text}")
    await fleet.expire_leases()
    answer = await standby.post(thread, "check it first")
    assert "May have run" in answer.text and not fleet.commands_alive()
    assert (standby.workspace() / "deployed").read_text() == "once\n"
    assert await standby.leads() == {chat.name}


async def test_a_rolling_upgrade_lets_an_approved_command_finish_and_then_hands_over(fleet, chat, model):
    leader, standby = await fleet.pair(lease_seconds=300)  # so only giving it up can hand over in time
    thread, request = await leader.begin()
    request.call("shell", command=f"{WAIT_FOR_GO}; echo pushed", outside=True)
    await chat.react(await leader.approval(thread), "✅")
    await leader.file_appears("started")

    leader.process.terminate()
    await leader.logs("Shutting down")
    assert (await leader.get("/ready"))[0] == 503 and (await leader.get("/live"))[0] == 200
    assert (await leader.leads(), await standby.leads()) == ({"slack"}, set())
    (leader.workspace() / "go").touch()
    assert await leader.process.wait() == 0
    assert (await model.next()).results == ["pushed"]
    assert not standby.said(thread, "may have run")


async def test_a_replaced_leader_kills_its_commands_stands_by_and_can_lead_again(fleet, chat, model):
    leader = await fleet.leader()
    thread = await fleet.begin_endless_command(leader)
    await fleet.sql("UPDATE leases SET epoch = epoch + 1, holder = 'elsewhere:1:a', seconds = 600")
    await leader.logs("Standing by")
    assert await eventually(lambda: not fleet.commands_alive())
    assert chat.fake.sockets.current is None and 'runs{state="active"} 0' in (await leader.get("/metrics"))[1]
    assert not await fleet.sql("SELECT 1 FROM journal WHERE kind = 'CallFinished'")

    await fleet.expire_leases()
    request = await model.next()
    assert "May have run" in request.last
    request.call("shell", command="cat deployed")
    assert (await model.next()).last == "once"
    assert leader.said(thread, "may have run")
