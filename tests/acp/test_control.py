"""Starting the agent takes a second, so each test follows one run through several promises."""

import base64

from bot.core.events import CallFinished, CallPlanned, Told
from tests.acp.conftest import alive
from tests.fakes.disk import FailingDisk
from tests.fakes.pictures import picture

WAITS = "touch started; until [ -e go ]; do sleep 0.01; done; touch finished"


def outcomes(bot):
    return [event.outcome for event in bot.events(CallFinished)]


async def test_the_agent_is_briefed_confined_journalled_and_undone(bot, chat, model):
    (login := bot.folder / "data/agent-home/.codex/auth.json").parent.mkdir(parents=True)
    login.write_text('{"access_token": "token-of-the-agent"}')
    await bot.start(toml='[defaults]\ninstructions = "Answer in Dutch."')
    await bot.post((await chat.mention("!remember we use tabs")).thread, "emember")
    thread, request = await bot.begin(files={"shot.png": picture()})
    assert all(text in request.last for text in ("do the job", "Answer in Dutch.", "we use tabs", "<promise>DECIDE"))
    assert request.images == 1 and "release" not in request.last
    assert base64.b64encode(picture()).decode() in str(request.body)

    look = "env; cat ~/.codex/auth.json; echo x | tee ~/.codex/auth.json /run/agent-home/.codex/auth.json made"
    request.calls(("tool", {"command": look, "asks": False}), text="Looking. I plan to look around.")
    request = await model.next()
    assert "token-of-the-agent" in request.last and bot.env["SLACK_BOT_TOKEN"] not in request.last
    assert "token-of-the-agent" in login.read_text()
    slack = chat.env["SLACK_API_URL"].split("/")[2]
    request.call("tool", command=f"curl -s --noproxy '' http://{slack}/")
    (await model.next()).say(f"Klaar: token-of-the-agent {model.key}")
    assert (await bot.post(thread, "Klaar")).text == "Klaar: [secret] [secret]"
    assert bot.said(thread, f"could not reach {slack}")
    card = (await bot.card(thread, "Done")).text
    assert "✗ shell env;" in card and "✓ shell curl" in card and "cost unknown" in card
    assert "➤ 1. look around." in card

    assert (bot.workspace() / "made").exists()
    await chat.say(thread, "!undo")
    await bot.post(thread, "as they were")
    assert not (bot.workspace() / "made").exists()


async def test_each_priority_of_steer_reaches_the_agent_when_it_should(bot, chat, model):
    await bot.start()
    thread, request = await bot.begin()
    await chat.say(thread, "use staging")
    await request.closed()
    request = await model.next()
    assert "[USER GUIDANCE]: use staging" in request.last

    request.calls(("tool", {"command": WAITS}), ("tool", {"command": "touch overtaken"}))
    await bot.file_appears("started")
    steer = await chat.say(thread, "and be quick")
    await bot.card(thread, button="Interrupt now")
    assert "🧭" not in steer.reactions
    (bot.workspace() / "go").touch()
    request = await model.next()
    await bot.receipt(steer, "🧭")
    assert "and be quick" in request.last and "use staging" not in request.last and outcomes(bot)[0] == "ok"
    assert "already made these calls" not in request.text  # which only an agent that was started again is told
    assert not (bot.workspace() / "overtaken").exists()

    await chat.say(thread, "!fyi it is Friday")
    request.call("tool", command="touch slow; sleep 1000")
    await bot.file_appears("slow")
    assert not any("Friday" in told.text for told in bot.events(Told))
    await chat.say(thread, "!now drop it")
    request = await model.next()
    assert "Friday" in request.last and "[INTERRUPT USER GUIDANCE]" in request.last and outcomes(bot)[-1] == "killed"


async def test_requests_pass_the_gate_by_effect_and_by_the_operators_rules(bot, chat, model):
    await bot.start(toml='[defaults.tools]\nwrite_file = "forbid"\nshell = "gate"')
    thread, request = await bot.begin()
    command = f"touch approved # {'long ' * 100}end"
    request.call("tool", command=command, kind="other", announces=True)
    prompt = await bot.approval(thread)
    assert f"command: {command}" in prompt.text and not (bot.workspace() / "approved").exists()
    await chat.react(prompt, "✅")

    (await model.next()).call("tool", command="touch denied")
    await chat.react(await bot.approval(thread, 2), "❌")
    request = await model.next()
    assert "denied it" in request.last

    request.call("tool", command="touch withdrawn", kind="fetch")
    await bot.approval(thread, 3)
    await chat.say(thread, "not that")
    request = await model.next()
    assert "new guidance arrived first" in request.last and "release" not in request.last

    request.call("tool", command="touch forbidden", kind="edit")
    request = await model.next()
    assert "forbids write_file" in request.last
    assert [path.name for path in bot.workspace().iterdir()] == ["approved"]

    request.call("tool", command="true", asks=False)
    await bot.post(thread, "used shell without asking")
    (await model.next()).call("tool", command="sleep 1000", kind="edit", asks=False)
    await bot.post(thread, "Failed: the agent used write_file without asking")
    assert outcomes(bot)[-6:] == ["ok", "denied", "held", "denied", "ok", "killed"]


async def test_an_outside_command_runs_once_approved_with_the_agent_dead(bot, chat, model):
    bot.env["DEPLOY_TARGET"] = "the-real-site"
    await bot.start(toml='[defaults]\ncredentials = ["DEPLOY_TARGET"]')
    thread, request = await bot.begin()
    request.say("<promise>OUTSIDE:echo ${#DEPLOY_TARGET} letters</promise>")
    prompt = await bot.approval(thread)
    assert "DEPLOY_TARGET" in prompt.text and not alive(str(bot.folder / "programs/fake-agent"))
    await bot.start()
    await chat.react(prompt, "✅")
    request = await model.next()
    assert "> 13 letters" in request.last and request.text.count("do the job") == 1
    request.say("Shipped.")
    assert (await bot.post(thread, "Shipped")).text == "Shipped." and len(bot.events(CallPlanned)) == 1


async def test_stop_ends_the_whole_tree_and_a_lost_session_gets_the_history(bot, chat, model):
    await bot.start()
    thread, request = await bot.begin()
    marker = f"sleep 1000.{abs(hash(bot.folder))}"
    request.call("tool", command=f"setsid {marker} & touch started; {marker}", asks=False)
    await bot.file_appears("started")
    await chat.say(thread, "stop")
    assert "Killed:\n• shell" in (await bot.post(thread, "Stopped by")).text and not alive(marker)

    next(bot.workspace().parent.glob("agent/*.session")).unlink()
    await chat.say(thread, "try again")
    (message,) = (await model.next()).messages
    assert all(text in message["text"] for text in ("<promise>", "do the job", "was stopped", "try again"))


async def test_a_restart_reloads_the_session_and_repeats_nothing(bot, chat, model):
    await bot.start()
    thread, request = await bot.begin()
    request.call("tool", command="echo earlier output")
    (await model.next()).call("tool", command=WAITS)
    await bot.file_appears("started")
    await bot.start()
    request = await model.next()
    assert request.results == ["earlier output\n"] and "May have run" in request.last

    request.call("tool", command="touch approved", kind="other")
    prompt = await bot.approval(thread)
    await bot.start()
    await chat.react(prompt, "✅")
    assert "the request lapsed" in (await model.next()).last and not (bot.workspace() / "approved").exists()

    await chat.say(thread, "!restart something else")
    request = await model.next()
    assert "something else" in request.last and "do the job" not in request.text


async def test_a_stop_kills_an_agent_whose_turn_is_waiting_for_the_disk(bot, chat, model, caplog):
    await bot.start()
    thread, request = await bot.begin()
    disk = FailingDisk(bot)
    request.calls(("tool", {"command": "true", "asks": False}))
    request = await model.next()
    await bot.until(lambda: disk.refused)
    await chat.say(thread, "stop", wait=False)
    await request.closed()
    disk.mend()
    await bot.post(thread, "Stopped by")
    caplog.clear()  # each write that failed is logged with its traceback
