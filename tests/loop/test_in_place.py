import asyncio
import os
import re
import sys
from pathlib import Path

import pytest

from bot.core.errors import SetupError
from tests.acp.conftest import FAKE_AGENT, alive, put_on_path
from tests.loop.conftest import COMPLETE, ITEM_DONE, passing


async def test_each_iteration_is_fresh_and_leaves_history_a_log_entry_and_a_commit(project, model, capfd):
    (project.root / ".env").write_text("SECRET=hunter2hunter2\n")
    loop = project.start()
    first = await model.next()
    project.write("PROMPT.md", "A better prompt.")
    await project.finish(1, first)
    second = await project.finish(2, words=COMPLETE)

    assert await loop == 0
    assert first.text.startswith(f"PROJECT_ROOT={project.root}\n\nDo one task well.")
    assert len(second.messages) == 1 and "A better prompt." in second.text and "take TASK-2 Part 2" in second.text
    assert project.git("log", "--format=%s").splitlines() == ["TASK-2: Part 2", "TASK-1: Part 1", "Begin"]
    assert project.git("status", "--porcelain") == "?? .env\n"
    history = sorted((project.root / ".agent/history").glob("*.txt"))
    assert [re.fullmatch(r"ITERATION-\d{8}-\d{6}-(\d)\.txt", path.name)[1] for path in history] == ["1", "2"]
    assert "touch part1" in history[0].read_text() and "Made part 1." in history[0].read_text()
    assert re.findall("Made part (.)", project.read("logs/LOG.md")) == ["2", "1"]
    assert "2 done, 0 blocked, 0 remaining" in capfd.readouterr().out


async def test_an_agent_that_logs_and_commits_gets_no_second_entry_or_commit(project, model):
    loop = project.start("--once", "-n", "5")
    command = f"{passing(1)} && echo mine >> .agent/logs/LOG.md && git add -A && git commit -qm 'feat: one'"
    (await model.next()).call("shell", command=command)
    (await model.next()).say("All mine.")
    assert await loop == 1
    assert project.git("log", "--format=%s").splitlines() == ["feat: one", "Begin"]
    assert "All mine" not in project.read("logs/LOG.md")


async def test_complete_counts_neither_while_tasks_are_open_nor_when_quoted(project, model, capfd):
    loop = project.start("3")
    await project.finish(1, words=COMPLETE)
    await project.finish(2, words=f"Next I would write `{COMPLETE}`")
    (await model.next()).say(f"```\n{COMPLETE}")
    assert await loop == 1
    assert "does not count while work is open" in capfd.readouterr().out


@pytest.mark.parametrize(("tag", "code"), [("BLOCKED:no <b>key</b>", 2), ("DECIDE:no <b>key</b> (A vs B)", 3)])
async def test_blocked_and_decide_end_the_loop_ring_and_notify(project, model, tmp_path, monkeypatch, capfd, tag, code):
    (notifier := tmp_path / "notify-send").write_text(f'#!/bin/sh\necho "$3" > {tmp_path}/notified\n')
    notifier.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    loop = project.start()
    request = await model.next()
    request.say(f"<promise>{tag}</promise>")
    assert await loop == code
    assert "decide" not in request.tools
    assert "\a" in capfd.readouterr().err
    assert "no &lt;b&gt;key" in (tmp_path / "notified").read_text()


async def test_keep_going_parks_the_blocked_task_and_takes_the_other(project, model, capfd):
    loop = project.start("--keep-going")
    (await model.next()).say("<promise>BLOCKED:TASK-2: needs a key</promise>")
    second = await project.finish(1, words=COMPLETE)
    assert await loop == 2
    assert "take TASK-1" in second.text and "leave it: TASK-2" in second.text
    assert "1 done, 1 blocked, 0 remaining" in capfd.readouterr().out


async def test_steering_items_come_first_in_order_and_only_finished_ones_are_removed(project, model):
    project.write("STEERING.md", "# Urgent\n\n- first thing\n- second thing\n")
    loop = project.start("-n", "2")
    request = await model.next()
    assert request.last.endswith("- first thing") and "second thing" not in request.text
    request.say(ITEM_DONE)
    request = await model.next()
    assert request.last.endswith("- second thing")
    request.say("I could not get to it.")
    request = await model.next()
    assert project.read("STEERING.md") == "# Urgent\n\n- second thing\n"
    assert len(request.messages) == 1 and request.last.endswith("- second thing")
    request.say("Steering complete")
    assert "take TASK-1" in (await project.finish(1)).last
    assert await loop == 1
    assert project.read("STEERING.md") == "# Urgent\n\n"


async def test_saving_the_steering_file_cuts_the_model_call_even_past_the_cap(project, model):
    loop = project.start("-n", "2", max_steers=1)
    request = await model.next()
    for text in ("- use tabs\n", "- use tabs\n- rename it\n"):
        project.write("STEERING.md", text)
        await request.closed()
        request = await model.next()
    _, first, second = request.text.split("[USER GUIDANCE]")
    assert "use tabs" in first and "rename it" in second and "tabs" not in second
    await project.finish(1, request)
    for _ in range(2):
        (await model.next()).say(ITEM_DONE)
    second = await project.finish(2, words=COMPLETE)
    assert await loop == 0
    assert project.read("STEERING.md") == "" and "use tabs" not in second.text


async def test_the_agent_cannot_write_a_steer_or_touch_what_the_host_trusts(project, model):
    (project.root / ".env").write_text("PLAIN=top-secret\n")
    project.start()
    targets = (".agent/STEERING.md", ".agent/PROMPT.md", "steerbot.toml", ".git/hooks/pre-commit", ".git/config")
    command = "cat .env; mv .agent other; " + "; ".join(f"echo '- forged' >> {path}" for path in targets)
    (await model.next()).calls(
        ("write_file", {"path": ".agent/STEERING.md", "content": "- forged"}), ("shell", {"command": command})
    )
    request = await model.next()
    assert "is protected" in request.results[0] and "top-secret" not in request.results[1]
    assert not [
        path for path in targets if (project.root / path).is_file() and "forged" in (project.root / path).read_text()
    ]


async def test_an_iteration_out_of_budget_gives_way_but_one_that_gets_nowhere_ends_the_loop(project, model, capfd):
    loop = project.start(max_steps=1)
    (await model.next()).call("shell", command=passing(1))
    request = await model.next()
    assert "take TASK-2" in request.last
    request.fail(400, "no such luck")
    assert await loop == 1
    shown = capfd.readouterr().out
    assert "STEERBOT_MAX_STEPS" in shown and "no such luck" in shown and "After 2 iterations: 1 done" in shown


async def test_a_tasks_file_that_breaks_midway_is_reported_and_left_alone(project, model, capfd):
    loop = project.start()
    request = await model.next()
    project.write("tasks.json", '[\n  {"id": "TASK-1",,}]')
    request.say("Done.")
    assert await loop == 1
    assert ".agent/tasks.json, line 2, column 19" in capfd.readouterr().out
    assert project.read("tasks.json") == '[\n  {"id": "TASK-1",,}]'


async def test_with_no_sandbox_the_loop_runs_no_git(project, model, capfd):
    loop = project.start("--once", sandbox="none")
    done = project.read("tasks.json").replace("false", "true")
    (await model.next()).call("write_file", path=".agent/tasks.json", content=done)
    (await model.next()).say(COMPLETE)
    assert await loop == 0
    assert project.git("log", "--format=%s") == "Begin\n" and "runs no git" in capfd.readouterr().out


async def test_a_folder_has_one_loop_and_a_typed_stop_ends_it(project, model, tmp_path, capfd):
    loop = project.start()
    await model.next()
    with pytest.raises(SetupError, match="already running"):
        await project.start(data_dir=tmp_path / "other")
    project.keyboard.write("stop\n")
    assert await loop == 130
    assert "0 done, 0 blocked, 2 remaining" in capfd.readouterr().out


async def test_bookkeeping_cut_by_a_crash_is_finished_once(project, model):
    (hook := project.root / ".git/hooks/pre-commit").write_text("#!/bin/sh\ntouch .git/committing; sleep 60\n")
    hook.chmod(0o755)
    first = project.start("--once")
    await project.finish(1)
    async with asyncio.timeout(30):
        while not (project.root / ".git/committing").exists():
            await asyncio.sleep(0.005)
    first.cancel()
    await asyncio.wait([first])
    hook.unlink()
    assert await project.start() == 1
    assert len(model.requests) == 2 and project.read("logs/LOG.md").count("Made part 1.") == 1
    assert project.git("log", "--format=%s").splitlines() == ["TASK-1: Part 1", "Begin"]


@pytest.fixture
def agent(project, model, tmp_path, monkeypatch):
    (program := tmp_path / "programs/fake-agent").parent.mkdir()
    program.write_text(f"#!{sys.executable}\n{FAKE_AGENT.read_text()}")
    program.chmod(0o755)
    put_on_path(monkeypatch, program.parent, Path(sys.executable).parent)
    project.env = {name: value for name, value in project.env.items() if name not in model.env}
    project.env |= {"FOR_AGENT_MODEL_URL": model.url, "FOR_AGENT_MODEL_KEY": model.key}
    project.env["STEERBOT_ALLOWED_HOSTS"] = model.url.split("/")[2]
    return program


async def test_a_loop_resumes_with_its_agent_and_arguments_and_stores_no_secret_of_theirs(project, model, agent):
    project.env |= {"AGENT_TOKEN": "tok-0123456789", "PATH": os.environ["PATH"]}
    process = await project.launch("loop", "-a", "fake-agent", "--", "--token=tok-0123456789")
    await model.next()
    process.kill()
    await process.wait()
    process = await project.launch("loop")
    request = await model.next()
    assert any("--token=tok-0123456789" in running.cmdline() for running in alive(str(agent)))
    await project.finish(1, request)
    await project.finish(2, words=COMPLETE)
    await process.communicate()
    stored = b"".join(path.read_bytes() for path in project.root.parent.glob("data/steerbot.db*"))
    assert process.returncode == 0 and b"AGENT_TOKEN" in stored and b"tok-0123" not in stored


async def test_an_external_agent_gets_a_new_session_each_iteration(project, model, agent):
    loop = project.start("-a", "fake-agent")
    await project.finish(1)
    second = await project.finish(2, words=COMPLETE)
    assert await loop == 0
    assert "Do one task well." in second.text and "Made part 1" not in second.text
