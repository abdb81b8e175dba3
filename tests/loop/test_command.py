import asyncio
import shutil
import signal

import pytest

from bot.cli.main import parser
from tests.loop.conftest import COMPLETE


async def run(project, *words, typed=b""):
    process = await project.launch(*words)
    out, err = await process.communicate(typed)
    return process.returncode, (out + err).decode()


async def test_a_killed_loop_resumes_with_its_steers_and_its_sandbox_stays_warm(project, model):
    process = await project.launch("loop", "--max-iterations=2")
    await model.next()
    process.stdin.write(b"never use jQuery\n")
    (await model.next()).call("shell", command="echo warm > ~/cache")
    await project.finish(1)
    await model.next()
    process.kill()
    await process.wait()

    process = await project.launch("loop")
    resumed = await project.finish(2, words=COMPLETE)
    shown = (await process.communicate())[0].decode()
    assert process.returncode == 0 and "After 2 iterations: 2 done" in shown
    assert "never use jQuery" in resumed.text
    assert project.git("log", "--format=%s").splitlines() == ["TASK-2: Part 2", "TASK-1: Part 1", "Begin"]

    _, name = await run(project, "loop", "--print-name")
    code, shown = await run(project, "shell", name.strip(), typed=b"cat ~/cache; pwd; exit 7\n")
    assert code == 7 and f"warm\n{project.root}\n" in shown


async def test_init_adds_only_what_is_missing_and_the_result_runs(project, model):
    shutil.rmtree(project.root / ".agent")
    code, shown = await run(project, "loop")
    assert code == 1 and "--init" in shown
    (project.root / ".agent").mkdir()
    project.write("PROMPT.md", "Mine.")
    assert await project.start("--init") == 0
    project.start()
    request = await model.next()
    assert "Mine." in request.text and "take TASK-1 Describe the project" in request.text


@pytest.mark.parametrize("words", ["-n 0", "-n x", "-3", "--max-iterations=", "-a", "--ports"])
def test_a_bad_flag_exits_1_since_2_means_blocked(words):
    with pytest.raises(SystemExit) as exit:
        parser().parse_args(["loop", *words.split()])
    assert exit.value.code == 1


async def test_no_commit_takes_the_bots_env_or_what_the_persons_git_ignores(project, model, tmp_path, monkeypatch):
    (tmp_path / "config/git").mkdir(parents=True)
    (tmp_path / "config/git/ignore").write_text(".envrc")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in (".env", ".envrc"):
        (project.root / name).write_text("PRIVATE=1\n")
    running = project.start("--once")
    (await model.next()).call("shell", command="touch own && git add -A && git commit -qm Own")
    await project.finish(1)
    await running
    assert {".env", ".envrc", "own", "part1"} & set(project.git("ls-files").split()) == {"own", "part1"}


async def test_undo_brings_back_a_wrecked_folder_and_can_be_reversed(project, model, capsys):
    running = project.start()
    (await model.next()).call("shell", command="rm -rf .git/objects .git/refs .agent/tasks.json; touch wreck")
    (await model.next()).say("Oops.")
    assert await running == 1
    assert await project.start("--undo") == 0
    assert project.git("log", "--format=%s") == "Begin\n" and not (project.root / "wreck").exists()
    assert await project.start("--undo", capsys.readouterr().out.split()[-1]) == 0
    assert (project.root / "wreck").exists()


async def test_a_tag_on_a_line_of_its_own_counts_though_words_follow(project, model):
    model.auto = lambda request: request.say("<promise>BLOCKED:no key</promise>\nPlease add it and rerun.")
    assert await project.start() == 2 and len(model.requests) == 1


async def test_closing_the_terminal_leaves_no_placeholder_in_the_project(project, model):
    project.env["STEERBOT_SHUTDOWN_SECONDS"] = "0"
    process = await project.launch("loop")
    (await model.next()).call("shell", command="sleep 100")
    async with asyncio.timeout(30):
        while not (project.root / "steerbot.toml").exists():
            await asyncio.sleep(0.005)
    process.send_signal(signal.SIGHUP)
    await process.wait()
    assert sorted(path.name for path in project.root.iterdir()) == [".agent", ".git"]
