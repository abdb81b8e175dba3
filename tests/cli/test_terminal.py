"""`steerbot`, `chat` and `run` as real processes, through a pipe."""

import asyncio
import signal
from asyncio.subprocess import PIPE, STDOUT
from functools import partial
from pathlib import Path

import pytest

from tests.fakes.forks import fork_steerbot
from tests.rig import STEERBOT, clean_environment


@pytest.fixture
async def launch(tmp_path):
    processes = []

    async def start(*words, cold=False, **env):
        """Only one that is `cold` is still loading LiteLLM when its input comes."""
        env = clean_environment() | {"STEERBOT_DATA_DIR": str(tmp_path / "data")} | env
        begin = partial(asyncio.create_subprocess_exec, STEERBOT) if cold else fork_steerbot
        process = await begin(*words, env=env, cwd=tmp_path, stdin=PIPE, stdout=PIPE, stderr=STDOUT)
        processes.append(process)
        return process

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def rest(process, typed=""):
    process.stdin.write(typed.encode())
    process.stdin.close()
    output = (await process.stdout.read()).decode()
    assert "Traceback" not in output
    return await process.wait(), output


async def test_with_no_model_it_says_how_to_set_one_and_offers_a_scripted_tour(launch):
    code, output = await rest(await launch(), "y\n")
    assert code == 0 and "STEERBOT_MODEL" in "".join(output.splitlines()[:2])
    for text in ("SCRIPTED", "(Steered: make it shorter)", "chose: Staging", "Approved by", "Killed:\n• shell sleep"):
        assert text in output


async def test_with_no_model_and_nobody_there_it_fails(launch):
    code, output = await rest(await launch(cold=True))
    assert code == 1 and "No model is set" in output and "SCRIPTED" not in output


async def test_a_line_typed_during_a_run_steers_it_and_the_answer_outlasts_the_input(launch, model):
    process = await launch(cold=True, **model.env)
    process.stdin.write(b"write a poem\n")
    first = await model.next()
    ending = asyncio.create_task(rest(process, "about rain\r\n"))
    await first.closed()
    (second := await model.next()).say("It rains.")
    code, output = await ending
    assert code == 0 and "It rains." in output and "[USER GUIDANCE]: about rain\n" in second.last


async def test_with_nobody_there_an_approval_is_denied_and_a_question_ends_the_run(launch, model):
    ending = asyncio.create_task(rest(await launch("run", "ship", "it", **model.env)))
    (await model.next()).call("shell", command="true", outside=True)
    (second := await model.next()).call("decide", question="Then what?")
    code, output = await ending
    assert "denied" in second.last and code == 3 and "Then what?" in output


async def test_ctrl_c_stops_the_run(launch, model):
    process = await launch("run", "think", **model.env)
    request = await model.next()
    process.send_signal(signal.SIGINT)
    await request.closed()
    code, output = await rest(process)
    assert code == 1 and "Stopped by" in output


async def test_chat_resumes_a_run_that_a_crash_left_waiting_for_approval(launch, model):
    process = await launch("run", "ship it", **model.env)
    (await model.next()).call("shell", command="echo shipped", outside=True)
    await process.stdout.readuntil(b"/approve")
    process.kill()
    await process.wait()
    process = await launch("chat", **model.env)
    await process.stdout.readuntil(b"command: echo shipped")
    await process.stdout.readuntil(b"Waiting for approval")
    process.stdin.write(b"/approve\n")
    assert (await model.next()).results == ["shipped"]


async def test_the_task_is_never_taken_for_a_command(launch, model):
    model.auto = lambda request: request.say("You are welcome.")
    code, output = await rest(await launch("run", "thanks", **model.env))
    assert code == 0 and "You are welcome." in output


@pytest.mark.parametrize("words", [["chat"], ["run", "say hello"], ["run", "agents.yaml"]], ids=" ".join)
async def test_a_model_that_is_set_only_for_the_terminal_is_enough(launch, model, tmp_path, words):
    (tmp_path / "steerbot.toml").write_text('[channels.terminal]\nmodel = "openrouter/openai/gpt-4.1"')
    (tmp_path / "agents.yaml").write_text("roles: {a: {tasks: {t: {description: say hello}}}}")
    model.auto = lambda request: request.say("Hello there.")
    process = await launch(*words, OPENROUTER_API_BASE=model.url, OPENROUTER_API_KEY=model.key)
    code, output = await rest(process, "say hello\n" if words == ["chat"] else "")
    assert code == 0 and "Hello there." in output


@pytest.mark.parametrize("word", ["exit", "Quit.", "exit()"])
async def test_a_bare_exit_leaves_and_starts_no_run(launch, model, word):
    process = await launch("chat", cold=word == "exit", **model.env)
    process.stdin.write(f"{word}\n".encode())
    assert await process.wait() == 0 and not model.requests


async def test_a_roles_file_that_is_killed_resumes_at_its_task_with_its_role_and_results(launch, model, tmp_path):
    (tmp_path / "agents.yaml").write_text((Path(__file__).parents[2] / "examples/agents.yaml").read_text())
    (tmp_path / "other.yaml").write_text("roles: {a: {tasks: {t: {description: something else}}}}")
    process = await launch("run", "agents.yaml", **model.env)
    (await model.next()).say("SQLite wins")
    (await model.next()).call("write_file", path="advice.md", content="Use SQLite")
    await model.next()
    process.kill()
    await process.wait()

    process = await launch("run", "other.yaml", **model.env)
    (request := await model.next()).say("done")
    assert (await rest(process))[0] == 0 and "something else" in request.last

    process = await launch("run", "./agents.yaml", **model.env)
    (request := await model.next()).say("Advised.")
    code, output = await rest(process)
    assert code == 0 and "Resuming" in output and "Advised." in output and len(model.requests) == 5
    assert "Your role: Writer" in request.system and "shell" not in request.tools
    assert "> SQLite wins" in request.text and request.results == ["Wrote 10 bytes to advice.md."]
