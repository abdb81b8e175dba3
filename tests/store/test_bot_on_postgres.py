"""The real engine on PostgreSQL. `make test ARGS="tests/contract --store=postgres"` runs the whole contract there."""
# ruff: noqa: F811 (fixtures of other folders are imported)

import asyncio
import base64
import json

import pytest

from bot.cli.doctor import doctor
from bot.config.secrets import Masker
from bot.core.events import CallStarted, MessageReceived, RunEnded
from bot.workspace.folder import remove_tree
from tests.audit.conftest import steerbot  # noqa: F401
from tests.audit.test_reports import (  # noqa: F401
    test_usage_adds_up_outlives_its_threads_and_is_safe_in_a_spreadsheet,
    three_runs,
)
from tests.cli.test_terminal import launch, rest  # noqa: F401
from tests.contract.test_approvals import test_a_reaction_approves_exactly_one_action  # noqa: F401
from tests.contract.test_recovery import (
    test_a_run_resumes_unasked_with_its_steers_and_follow_ups_and_reruns_nothing,  # noqa: F401
)
from tests.fakes.pictures import picture
from tests.fakes.postgres import PASSWORD, sql
from tests.fakes.wire import Wire
from tests.run.test_teamwork import test_recall_quotes_this_channel_until_a_message_or_its_thread_is_gone  # noqa: F401
from tests.services.conftest import begin, service  # noqa: F401
from tests.services.test_gate import post
from tests.store.conftest import on_postgres

pytestmark = on_postgres


async def on_a_new_machine(bot):
    await bot.stop()
    remove_tree(bot.folder / "data")
    await bot.start()


async def test_an_image_and_a_held_request_need_no_disk(bot, chat, model, service):
    await begin(bot, service)
    thread, request = await bot.begin("look", files={"shot.png": picture()})
    request.call("shell", command=post(service))
    prompt = await bot.approval(thread)
    await on_a_new_machine(bot)
    await chat.react(prompt, "✅")
    await model.until(lambda: "HTTP 200" in model.requests[-1].text)
    assert len(service.received) == 1
    assert base64.b64encode(picture()).decode() in json.dumps(model.requests[-1].body)


async def test_a_file_that_was_still_to_be_posted_needs_no_disk(bot, chat, model):
    thread, request = await bot.begin()
    await bot.card(thread)
    bot.connection.client.ready.clear()  # so that nothing is sent
    request.calls(("write_file", {"path": "r.md", "content": "the report"}), ("send_file", {"path": "r.md"}))
    await model.next()
    assert not any(each.files for each in chat.posts(thread))
    await on_a_new_machine(bot)
    files = await bot.until(lambda: [each.files for each in chat.posts(thread) if each.files], thread)
    assert files == [{"r.md": b"the report"}]


@pytest.mark.parametrize("lost", ["MessageReceived", "CallStarted", "RunEnded"])
async def test_a_commit_whose_answer_is_lost_loses_and_repeats_nothing(bot, chat, model, lost):
    model.auto = lambda request: request.say("Deployed.") if request.results else request.call("deploy", what="prod")

    async def mend_once_in_doubt():
        await wire.struck.wait()
        while not wire.refused:
            await asyncio.sleep(0.01)
        wire.mend()

    async with Wire(bot.database_url) as wire:
        await bot.start(database_url=wire.url)
        wire.lose_answer(lost, stays_down=True)
        mending = asyncio.create_task(mend_once_in_doubt())
        thread = (await chat.mention("ship it")).thread
        await chat.react(await bot.approval(thread), "✅")
        await bot.post(thread, "Deployed.")
        await bot.idle(thread)
        await mending
        records = await bot.host.journal.records(f"slack:{thread}")
        await bot.stop()
    kinds = [type(record.event) for record in records]
    assert [kinds.count(kind) for kind in (MessageReceived, CallStarted, RunEnded)] == [1, 1, 1]
    assert bot.probes.finished == ["prod"] and len(bot.said(thread, "Deployed.")) == 1


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_the_password_reaches_no_command_model_or_record(bot, chat, model, monkeypatch, sandbox):
    monkeypatch.setenv("STEERBOT_DATABASE_URL", bot.database_url)
    await bot.start(sandbox=sandbox)
    thread, request = await bot.begin(f"it is {PASSWORD}")
    request.call("shell", command="env | rev")
    if sandbox == "none":
        await chat.react(await bot.approval(thread), "✅")
    request = await model.next()
    assert "=HTAP" in request.last and PASSWORD[::-1] not in request.last
    assert "it is [secret]" in request.text and PASSWORD not in repr(bot.records)


def test_a_password_in_the_urls_query_is_masked_too():
    mask = Masker({"STEERBOT_DATABASE_URL": "postgresql://db/bot?user=bot&password=s3cret%2Fword&sslmode=require"})
    assert mask("s3cret/word s3cret%2Fword require") == "[secret] [secret] require"


async def test_a_terminal_does_not_take_up_another_machines_conversation(launch, model, store_url, tmp_path):
    here = model.env | {"STEERBOT_DATABASE_URL": store_url, "STEERBOT_LEASE_SECONDS": "2"}
    there = here | {"STEERBOT_DATA_DIR": str(tmp_path / "there")}
    first = await launch("chat", **here)
    first.stdin.write(b"the first machine's task\n")
    await model.next()
    first.terminate()
    await first.wait()

    model.auto = lambda request: request.say("Done.")
    assert "no earlier conversation" in (await rest(await launch("chat", "--continue", **there)))[1]
    assert "Resuming" not in (await rest(await launch("chat", **there)))[1]
    assert "Resuming" in (await rest(await launch("chat", **here)))[1]


async def test_the_doctor_checks_the_database_and_changes_nothing(store_url, postgres, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = {"STEERBOT_DATA_DIR": str(tmp_path), "STEERBOT_SANDBOX": "none"}
    (tmp_path / "steerbot.db").touch()
    await doctor(env | {"STEERBOT_DATABASE_URL": store_url})
    output = capsys.readouterr().out
    assert "ok    Database: PostgreSQL 1" in output and "steerbot move-data" in output
    assert "Fix: Set fsync = on" in output  # as the tests' server has it off
    assert await sql(store_url, "SELECT FROM pg_tables WHERE schemaname = 'public'") == []
    await doctor(env | {"STEERBOT_DATABASE_URL": postgres.url(password="wr0ng-Pa55")})
    assert "Fix: PostgreSQL refused the user or password" in capsys.readouterr().out
