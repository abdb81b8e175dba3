"""The plan, skills, the project's notes, recall and proposed notes, as people and the model meet them."""

import time

import pytest

from bot.run import recalling
from tests.fakes import discord_world
from tests.workspace.conftest import git

NOTHING = "No earlier thread"


def skill(folder, description, body="Do it well."):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: {description}\n---\n{body}\n")


async def finished(bot, message, answer="Done."):
    (await bot.model.next()).say(answer)
    await bot.post(message.thread, answer)
    await bot.idle(message.thread)
    return message


async def recalled(bot, request, *queries):
    request.calls(*(("recall", {"words": words}) for words in queries))
    request = await bot.model.next()
    return request, request.results[-len(queries) :]


async def test_the_plan_is_on_the_card_and_outlasts_compaction(bot, model):
    thread, request = await bot.begin()
    steps = [{"step": "Read the logs", "status": "completed"}, {"step": "Drop the table", "status": "doing"}]
    request.calls(("update_plan", {"steps": [*steps, {"step": "Report"}]}))
    request = await model.next()
    card = await bot.card(thread, "Plan, 1 of 3 done:\n☑ 1. Read the logs\n➤ 2. Drop the table\n☐ 3. Report")
    assert "Stop" in card.buttons
    while "was compacted" not in request.text:
        request.too_long() if request.tools else request.say("Summary.")
        request = await model.next()
    assert "Your plan, as people see it:\n1. [done] Read the logs\n2. [doing] Drop the table" in request.text


async def test_skills_are_listed_from_the_start_and_read_on_use(bot, model, tmp_path):
    project, shared = tmp_path / "project", tmp_path / "shared"
    skill(project / ".agents/skills/release", "Use when: someone asks for a release", "Tag first.")
    skill(project / ".claude/skills/group/review", ">\n  Review\n  a change")
    skill(project / ".claude/skills/manual", "Never\ndisable-model-invocation: true")
    skill(shared / "release", "The operator's own")
    skill(tmp_path / "elsewhere/triage", '"Sort alerts"', "Run sort.sh.")
    (tmp_path / "elsewhere/triage/sort.sh").write_text("echo sorted")
    (shared / "triage").symlink_to(tmp_path / "elsewhere/triage")
    (project / "CLAUDE.md").write_text("Use tabs.")
    for arguments in (("init",), ("add", "."), ("commit", "-m", "Begin")):
        git(project, *arguments)
    await bot.start(f'[defaults]\nproject = "{project}"\nskills = "{shared}"')
    thread, request = await bot.begin()
    listed = (
        "- release (.agents/skills/release/SKILL.md): Use when: someone asks for a release\n"
        "- review (.claude/skills/group/review/SKILL.md): Review a change\n"
        "- triage (/skills/triage/SKILL.md): Sort alerts"
    )
    assert request.system.endswith(listed) and "Use tabs." in request.system and "Tag first" not in request.system
    request.calls(
        ("read_file", {"path": "/skills/triage/SKILL.md"}),
        ("shell", {"command": "sh /skills/triage/sort.sh; touch /skills/triage/x"}),
        ("write_file", {"path": "/skills/triage/x", "content": ""}),
    )
    request = await model.next()
    read, ran, _ = request.results
    assert "Run sort.sh." in read and ran.startswith("sorted") and not (shared / "triage/x").exists()
    request.say("Done.")
    await bot.idle(thread)
    await bot.host.workspaces.fold(f"slack:{thread}")
    assert list(bot.folder.glob("data/workspaces/*/checkpoints/folded"))
    await bot.stage.say(thread, "once more")
    assert (await model.next()).system == request.system


async def test_a_folders_notes_come_once_with_its_first_file(bot, model):
    _, request = await bot.begin()
    script = "mkdir -p web/ui; echo Use pnpm. > web/AGENTS.md; echo No. > web/CLAUDE.md; echo Flat. > web/ui/CLAUDE.md"
    reads = [("read_file", {"path": path}) for path in ("web/ui/a", "web/ui/b")]
    request.calls(("shell", {"command": f"{script}; touch web/ui/a web/ui/b"}), *reads)
    text = "\n".join((await model.next()).results)
    assert [text.count(note) for note in ("Use pnpm.", "Flat.", "No.")] == [1, 1, 0]


async def test_recall_quotes_this_channel_until_a_message_or_its_thread_is_gone(bot, chat):
    old = await finished(
        bot, await chat.mention("Why do the deploys fail on 東京リージョン?"), "The certificate expired."
    )
    regretted = await finished(bot, await chat.mention("my salary is large"))
    await chat.delete(regretted)
    _, request = await bot.begin("certificate again")
    queries = ("deploy failing", "expired certificates or what", "東京", "salary", '" * NEAR( place: ^')
    request, (asked, answered, in_japanese, deleted, odd) = await recalled(bot, request, *queries)
    channel, ts = old.thread.split(":")
    assert f"/archives/{channel}/p{ts.replace('.', '')}" in asked and "> Why do the deploys fail on 東京リー" in asked
    assert "> The certificate expired." in answered and "again" not in answered and in_japanese == asked
    assert deleted.startswith(NOTHING) and odd.startswith(NOTHING)
    await bot.connection.retention.sweep(time.time() + 60)
    assert (await recalled(bot, request, "deploy"))[1][0].startswith(NOTHING)


async def test_joined_channels_share_only_what_is_public(bot, chat):
    chat.channels += ["C0JOINED", "C0APART", "C0PRIVATE"]
    chat.fake.channels.update({channel: {} for channel in chat.channels[1:]})
    chat.fake.kinds["C0PRIVATE"] = "private_channel"
    for number, word in enumerate(("joined", "apart", "private"), 1):
        await finished(bot, await chat.mention(f"topic {word}", channel=number))
    dm = await finished(bot, await chat.dm("topic direct"))
    await bot.start(f'[channels.{chat.channel}]\nrecall = ["C0JOINED", "C0PRIVATE", "{dm.thread.split(":")[0]}"]')
    _, (found,) = await recalled(bot, (await bot.begin())[1], "topic")
    assert [word for word in ("joined", "apart", "private", "direct") if word in found] == ["joined"]


@pytest.mark.on("discord")
async def test_a_private_thread_is_not_recalled_in_its_own_channel(bot, chat):
    await finished(bot, await chat.mention("topic open"))
    private = await finished(bot, await chat.mention("topic private"))
    chat.fake.channels[private.thread]["type"] = discord_world.THREAD + 1
    await chat.fake.emit("THREAD_DELETE", chat.fake.channels[private.thread])  # so that it is looked up anew
    await bot.start()
    _, (found, right, wrong) = await recalled(bot, (await bot.begin())[1], "topic", "topic private", "topic other")
    assert "topic open" in found and "private" not in found and "https://discord.com/channels/" in found
    assert right == wrong  # or a guess at its words could be checked


async def test_a_proposed_note_counts_only_once_an_allowed_person_keeps_it(bot, chat, model):
    thread, request = await bot.begin()
    request.calls(*(("propose_note", {"note": f"Use port {number}."}) for number in range(4)))
    request = await model.next()
    assert request.results[3].startswith("Not proposed")
    request.say("Done.")
    await bot.idle(thread)
    proposal = await bot.post(thread, "Use port 1.")
    await chat.click(proposal, "Keep note", "mallory")
    await chat.say(thread, "!notes")
    await bot.post(thread, "There are no notes")
    await bot.start()
    await chat.click(proposal, "Keep note", "bob")
    await bot.post(thread, "bob kept the note")
    await chat.say(thread, "!remember 1 is the loneliest number")
    system = (await bot.begin())[1].system
    assert "Use port 1." in system and "Use port 0." not in system
    await chat.say(thread, "!forget 1")
    await chat.say(thread, "!remember Use Python 3")
    await chat.say(thread, "!forget 3")
    await bot.post(thread, "There is no note 3")
    await chat.say(thread, "!forget python")
    await chat.say(thread, "!notes")
    assert (await bot.post(thread, "Every run here")).text.endswith("\n1. alice: 1 is the loneliest number")


async def test_a_long_thread_does_not_crowd_the_others_out_of_recall(bot, chat, monkeypatch):
    await finished(bot, await chat.mention("the retry limit is what we agreed on"))
    long = await finished(bot, await chat.mention("retry"), "Retry, retry.")
    await finished(bot, await chat.say(long.thread, "retry it"), "Retry done.")
    monkeypatch.setattr(recalling, "_MAX_FOUND", 4)
    assert "agreed" in (await recalled(bot, (await bot.begin())[1], "retry"))[1][0]
