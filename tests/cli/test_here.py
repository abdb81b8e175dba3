"""`chat` and `run` in the current folder, `--continue` and `--version`."""

import asyncio
import os
import pty
import subprocess
from asyncio.subprocess import PIPE, STDOUT
from importlib.metadata import version
from pathlib import Path

import pytest

from bot import SetupError
from bot.cli.main import main
from bot.cli.setup import write_env
from tests.cli.test_terminal import rest
from tests.fakes.forks import fork_steerbot
from tests.rig import clean_environment
from tests.tools.test_mcp_use import until, write_anew


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def app(tmp_path):
    (folder := tmp_path / "my app").mkdir()
    git(folder, "init", "-q")
    (folder / "notes.txt").write_text("mine\n")
    return folder


@pytest.fixture
async def launch(app, tmp_path, model):
    processes = []
    env = clean_environment() | model.env | {"STEERBOT_DATA_DIR": str(tmp_path / "data"), "TERM": "dumb"}

    async def start(*words, cwd=app, stdin=PIPE, stdout=PIPE, **more):
        processes.append(
            await fork_steerbot(*words, env=env | more, cwd=cwd, stdin=stdin, stdout=stdout, stderr=STDOUT)
        )
        return processes[-1]

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def test_a_run_here_is_guarded_and_a_continued_chat_remembers_and_undoes_it(launch, app, model, tmp_path):
    (app / ".env").write_text("NOTE=only-for-the-bot\n")
    ending = asyncio.create_task(rest(await launch("run", "--here", "tidy the notes")))
    (await model.next()).call("shell", command="cat .env notes.txt; echo tidy >notes.txt; touch .git/hooks/pre-push")
    (request := await model.next()).say("Tidied.")
    code, output = await ending
    assert code == 0 and f"Working in {app}." in output
    assert "mine" in request.last and "only-for-the-bot" not in request.last
    assert (app / "notes.txt").read_text() == "tidy\n" and not (app / ".git/hooks/pre-push").exists()

    code, output = await rest(await launch("chat", "--continue", cwd=tmp_path))
    assert code == 1 and "no earlier conversation" in output
    code, output = await rest(await launch("-c"), "/undo\n")
    assert code == 0 and "last answer began: Tidied." in output and (app / "notes.txt").read_text() == "mine\n"

    ending = asyncio.create_task(rest(await launch("run", "-c", "and now?")))
    (await model.next()).call("read_file", path="notes.txt")
    (request := await model.next()).say("As it was.")
    assert (await ending)[0] == 0 and "tidy the notes" in request.text and "mine" in request.last


async def test_chat_at_a_terminal_offers_the_repository_and_in_a_pipe_says_that_it_is_elsewhere(launch, app, model):
    ending = asyncio.create_task(rest(await launch("chat"), "look\n"))
    (await model.next()).call("read_file", path="notes.txt")
    (request := await model.next()).say("Nothing.")
    assert f"not in {app}. For this folder's files, start with --here." in (await ending)[1]
    assert "mine" not in request.last

    ours, theirs = pty.openpty()
    with os.fdopen(ours, "r+b", buffering=0) as screen, os.fdopen(theirs, "r+b", buffering=0) as tty:
        await launch("chat", stdin=tty, stdout=tty)
        assert f"Work on the files in {app}?".encode() in await asyncio.to_thread(screen.read, 1000)
        screen.write(b"\nlook\n")
        (await model.next()).call("read_file", path="notes.txt")
        assert "mine" in (await model.next()).last


async def test_an_answer_that_cannot_be_saved_is_shown_and_later_talk_is_not_taken_for_it(launch, app, model):
    tasks = "{one: {description: Write, output_file: report}, two: {description: Go on}}"
    (app / "agents.yaml").write_text(f"roles: {{a: {{tasks: {tasks}}}}}")
    (app / "report").mkdir()
    ending = asyncio.create_task(rest(await launch("run", "--here", "agents.yaml")))
    (await model.next()).say("A costly report.")
    code, output = await ending
    assert code == 1 and "A costly report." in output and "could not be saved as report" in output

    (app / "report").rmdir()
    (app / "report").write_text("mine\n")
    model.auto = lambda request: request.say("It was a folder.")
    for words, typed in ((["chat", "-c"], "what went wrong?\n"), (["run", "-c", "and why?"], "")):
        code, output = await rest(await launch(*words), typed)
        assert (app / "report").read_text() == "mine\n"
        assert code == 0 and "It was a folder." in output and "a.two" not in output


async def test_a_command_is_killed_when_env_is_deleted_and_written_anew(launch, app, model):
    (env := app / ".env").write_text("NOTE=old\n")
    await launch("run", "--here", "wait")
    (await model.next()).call("shell", command="touch begun; sleep 10; cat .env")
    await until((app / "begun").exists)
    write_anew(env)
    assert ".env was replaced" in (await model.next(20)).last


async def test_the_home_folder_is_refused(launch, app):
    code, output = await rest(await launch("run", "--here", "tidy", HOME=str(app)))
    assert code == 1 and "whole home folder" in output


def test_the_version_is_printed(capsys):
    assert main(["--version"]) == 0 and capsys.readouterr().out == f"steerbot {version('steerbot')}\n"


def test_setup_keeps_its_tokens_out_of_git_or_writes_none(app):
    (app / "bot").mkdir()
    write_env(env := Path(app, "bot/.env"), {"A_TOKEN": "first"})
    git(app, "add", "-A")
    assert git(app, "ls-files") == "notes.txt\n"
    git(app, "add", "-f", "bot/.env")
    with pytest.raises(SetupError, match="git rm --cached"):
        write_env(env, {"A_TOKEN": "second"})
    assert "second" not in env.read_text()
