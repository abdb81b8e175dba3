"""Pausing, protecting, two approvals and each channel's own rules, as a team meets them."""

import pytest

from bot.core.events import CallFinished, RunPaused
from tests.fakes.discord_world import HISTORY, VIEW
from tests.run.test_background import answered, start
from tests.workspace.conftest import alive, nap, until


@pytest.mark.on("slack", "discord")
async def test_a_paused_run_starts_nothing_holds_no_slot_survives_a_crash_and_then_reads_it_all(bot, chat, model):
    await bot.start(max_runs=1)
    thread, request = await bot.begin()
    bot.probes.hold("first")
    request.calls(("change", {"what": "first"}), ("change", {"what": "second"}))
    await bot.running("first")
    await chat.click(await bot.card(thread, button="Pause"), "Pause", "bob")
    await bot.post(thread, "What is running will finish")

    other, request = await bot.begin("another job")
    request.say("the other is done")
    await bot.post(other, "the other is done")
    bot.probes.let_finish("first")
    await bot.card(thread, "✓ change first")
    await chat.say(thread, "use staging")
    await bot.start()
    await chat.say(thread, "and be quick", "bob")
    card = await bot.card(thread, "and be quick", button="Resume")
    assert "Paused by bob" in card.text and len(model.requests) == 2

    await chat.click(card, "Resume")
    request = await model.next()
    assert "use staging" in request.last and "and be quick" in request.last and bot.probes.started == ["first"]


@pytest.mark.on("terminal")
async def test_a_reply_that_comes_during_a_pause_waits_and_a_stop_ends_the_pause(bot, chat, model):
    thread, request = await bot.begin()
    await chat.say(thread, "/pause")
    await bot.until(lambda: bot.events(RunPaused))
    request.call("look", what="later")
    await bot.card(thread, "Paused")
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")
    assert not bot.probes.started


async def test_a_pause_runs_out(bot, chat):
    await bot.start(wait_timeout=0.05)
    thread, _ = await bot.begin()
    await chat.say(thread, "!pause")
    await bot.post(thread, "Stopped after a pause that nobody ended")


async def test_a_protection_holds_against_tools_commands_and_what_was_already_running(bot, chat, model):
    thread, request = await bot.begin()
    request = await answered(model, request, "shell", command="mkdir -p db/old; echo kept > db/old/1.sql")
    mark = nap()
    _, request = await start(model, request, f"sleep {mark}")
    await until(lambda: alive(mark))
    await chat.say(thread, "!protect `db/old` typo", "bob")
    await until(lambda: not alive(mark))
    request = await model.next()
    assert "I have protected these" in request.last

    attempts = ["echo x > db/old/1.sql", "rm db/old/1.sql", "mv db/old db/new", "mv db other", "touch db/old/2.sql"]
    attempts += ["ln db/old/1.sql hard", "chmod 777 db/old", "echo x > typo"]
    script = "; ".join(f"({attempt}) 2>/dev/null && echo 'could {attempt}'" for attempt in attempts)
    request = await answered(model, request, "shell", command=f"{script}; ln -s db/old soft; touch db/free && echo ok")
    assert request.last.startswith("ok\n") and "protected paths or allowed hosts changed" in request.last
    for path in ("db/old/1.sql", "soft/1.sql"):
        request = await answered(model, request, "write_file", path=path, content="x")
        assert "is protected" in request.last
    await bot.post(thread, "not in the workspace: typo.")
    await bot.card(thread, "🔒 db/old, typo")

    await bot.start()
    request = await answered(model, await model.next(), "shell", command="rm -r db/old; cat db/old/1.sql")
    assert request.last.endswith("kept")
    await chat.say(thread, "!unprotect db/old typo", "bob")
    request = await answered(model, await model.next(), "shell", command="rm -r db/old && ls . db")
    assert request.last.split() == [".:", "db", "soft", "db:", "free"]


async def test_undo_restores_all_but_what_is_protected_and_says_so(bot, chat, model):
    thread, request = await bot.begin()
    request = await answered(model, request, "shell", command="echo 1 > a; echo 1 > b; touch was-a-file")
    request.say("first")
    await bot.post(thread, "first")
    await chat.say(thread, "again")
    change = "echo 2 > a; echo 2 > b; rm was-a-file; mkdir was-a-file; touch was-a-file/c"
    (await answered(model, await model.next(), "shell", command=change)).say("second")
    await bot.post(thread, "second")
    await chat.say(thread, "!protect b was-a-file/c")
    await chat.say(thread, "!undo")
    report = (await bot.post(thread, "as they were")).text
    root = bot.workspace()
    assert [(root / name).read_text() for name in "ab"] == ["1\n", "2\n"] and (root / "was-a-file/c").exists()
    assert "b (protected)" in report and "was-a-file (it holds a protected path)" in report


async def test_no_command_runs_where_a_protection_could_not_be_enforced(bot, chat, model):
    thread, request = await bot.begin()
    request = await answered(model, request, "shell", command="touch target; ln -s target link")
    await chat.say(thread, "!protect link")
    request = await answered(model, await model.next(), "shell", command="rm link")
    assert "symbolic link" in request.last
    request = await answered(model, request, "write_file", path="target", content="x")
    assert "is protected" in request.last

    await bot.start('[defaults.tools]\nshell = "allow"', sandbox="none")
    request = await answered(model, await model.next(), "shell", command="rm link")
    assert "There is no sandbox" in request.last and (bot.workspace() / "link").is_symlink()


@pytest.mark.on("slack", "discord")
async def test_a_channel_can_need_two_approvals_and_the_first_survives_a_crash(bot, chat, model):
    await bot.start(f"[channels.{chat.channel}]\napprovals = 2")
    thread, request = await bot.begin()
    request.call("deploy", what="prod")
    prompt = await bot.approval(thread)
    await chat.react(prompt, "✅")
    await bot.post(thread, "alice approved, and 1 more must")
    await bot.start()
    assert "2 approvals" in (await bot.card(thread, "Approved so far by alice")).text and not bot.probes.started
    await chat.react(prompt, "✅", "bob")
    await bot.post(thread, "Approved by alice and bob")
    assert (await model.next()).last == "did prod"


async def test_a_channel_has_its_own_people_hosts_protections_and_daily_cost(bot, chat, model, site):
    host = site.url.split("/")[2]
    keys = [f'allowed_users = ["{chat.ids["mallory"]}"]', f'allowed_hosts = "{host}"', "max_daily_cost = 0.5"]
    await bot.start("\n".join(['[defaults]\nprotect = ["a"]', f"[channels.{chat.channel}]", 'protect = "b"', *keys]))
    await chat.mention("not here")
    await bot.until(lambda: "allowed_users" in "".join(chat.whispers("alice")))

    thread, request = await bot.begin(user="mallory")
    assert "nothing can change them: a, b." in request.system
    reach = f"curl -so /dev/null -w '%{{http_code}}' --noproxy '' {site.url}/missing"
    request.calls(("shell", {"command": f"touch a/x b/x; {reach}"}), cost=0.6)
    await bot.post(thread, "this channel's runs have spent $0.60 today")
    result = bot.events(CallFinished)[-1].text
    assert result.count("Read-only") == 2 and result.endswith("404")

    await chat.dm("but here")
    request = await answered(model, await model.next(), "shell", command=f"touch b; {reach}")
    assert "404" not in request.last and "Read-only" not in request.last


async def test_a_failed_command_shows_its_last_line_on_the_card(bot, model):
    thread, request = await bot.begin()
    await answered(model, request, "shell", command="printf 'one\\n\\033[31m%s failed\\033[0m\\n\\n' 3; exit 1")
    assert "\n↳ 3 failed\n" in (await bot.card(thread, "✗ shell")).text


@pytest.mark.on("slack", "discord")
async def test_status_all_privately_lists_what_the_asker_may_see_with_their_approvals_first(bot, chat, model):
    chat.fake.everyone = VIEW | HISTORY  # on Discord
    await bot.start(approvers=chat.ids["bob"])
    await bot.begin("a long job")
    await chat.dm("a private matter")
    await model.next()
    thread, request = await bot.begin("a deploy")
    request.calls(("deploy", {"what": "prod"}), cost=0.25)
    await bot.approval(thread)

    lines = (await chat.slash("status all", user="bob")).text.splitlines()
    assert lines[0] == "Waiting for your approval (1):" and lines[1].endswith("$0.25 · alice: a deploy")
    assert lines[2].startswith("https://") and lines[2].endswith(thread.rpartition(":")[2].replace(".", ""))
    assert lines[3] == "Other runs (1):" and "private" not in "".join(lines)

    asked = await chat.mention("!status all")
    offer = await bot.post(asked.thread, "Only you will see")
    assert "a private matter" in (await chat.click(offer, "Show all runs")).text
    assert "Nothing that you may see" in (await chat.click(offer, "Show all runs", "mallory")).text


@pytest.mark.on("discord")
async def test_status_all_leaves_out_a_channel_that_the_askers_roles_do_not_open(bot, chat):
    await bot.begin("the layoffs")
    assert "Nothing that you may see" in (await chat.slash("status all", user="bob")).text


async def test_status_all_leaves_out_a_private_channel_that_the_asker_is_not_in(bot, chat):
    chat.fake.kinds[chat.channel] = "private_channel"
    await bot.begin("the layoffs")
    assert "Nothing that you may see" in (await chat.slash("status all", user="bob")).text
    chat.fake.members[chat.channel].add(chat.ids["bob"])
    assert "the layoffs" in (await chat.slash("status all", user="bob")).text
