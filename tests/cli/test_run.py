import asyncio
import os
from pathlib import Path

import pytest

from bot import SetupError
from bot.app.configuration import Configuration
from bot.cli.roles.file import RolesFile
from bot.cli.run import run
from bot.config.file import Config
from bot.config.settings import load_settings
from tests.agent.conftest import settings  # noqa: F401 (a fixture)

ROOT = Path(__file__).parents[2]
SAMPLE = (ROOT / "examples/agents.yaml").read_text()
ONE = "roles:\n  a:\n    tasks:\n      t:\n        description: {}\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.fixture
async def terminal(settings, monkeypatch, capsys):  # noqa: F811
    class Terminal:
        out = ""

        def run(self, text=SAMPLE, task="agents.yaml", steering=True):
            Path("agents.yaml").write_text(text)
            assembly = Configuration(load_settings(settings), Config(), settings)
            return asyncio.create_task(run(assembly, task, steering=steering))

        def type(self, line):
            print(line, file=keys, flush=True)

        async def shows(self, text):
            async with asyncio.timeout(30):
                while text not in self.out:
                    self.out += capsys.readouterr().out
                    await asyncio.sleep(0.005)

    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w") as keys:
        monkeypatch.setattr("sys.stdin", stdin)
        yield Terminal()


async def test_roles_run_in_order_with_their_own_tools_and_steering_and_pass_results_on(terminal, model):
    assert SAMPLE in (ROOT / "docs/yaml.md").read_text()
    running = terminal.run()
    request = await model.next()
    assert "Your role: Researcher" in request.system and "Five bullet points" in request.last
    assert "write_file" not in request.tools
    terminal.type("add Redis")
    request = await model.next()
    assert "[USER GUIDANCE]: add Redis" in request.last
    request.say("SQLite wins")
    request = await model.next()
    assert "Your role: Writer" in request.system and "write_file" in request.tools
    assert "> SQLite wins" in request.text and "add Redis" not in request.text
    terminal.type("shorter")
    await terminal.shows("queued: shorter")
    request.say("Use SQLite, since it is simple")
    request = await model.next()
    assert "shorter" in request.last and "GUIDANCE" not in request.last
    request.say("Use SQLite")
    assert await running == 0 and Path("agents.yaml").read_text() == SAMPLE


@pytest.mark.parametrize("task", ["agents.yaml", "tidy up agents.yaml"])
async def test_with_steering_off_a_typed_line_is_a_visible_follow_up(terminal, model, task):
    running = terminal.run(ONE.format("stop"), task, steering=False)
    request = await model.next()
    terminal.type("and more")
    await terminal.shows("queued: and more")
    model.auto = lambda request: request.say("two")
    request.say("one")
    assert await running == 0 and "and more" in model.requests[1].last


async def test_a_task_that_does_not_complete_ends_the_sequence(terminal, model):
    model.auto = lambda request: request.say("<promise>BLOCKED:no data</promise>")
    assert await terminal.run() == 2 and len(model.requests) == 1
    await terminal.shows("Not finished: researcher.compare, writer.advise")


async def test_an_unknown_tool_or_a_missing_file_is_reported_before_any_task(terminal, model):
    with pytest.raises(SetupError, match=r"agents.yaml, line 14: There is no tool named 'scribble'"):
        await terminal.run(SAMPLE.replace("write_file", "scribble"))
    with pytest.raises(SetupError, match=r"There is no file .*agent\.YML"):
        await terminal.run(task="agent.YML")
    assert not model.requests


BROKEN = {
    "line 1: roles is missing": "",
    "line 1: the file must have": "- a\n",
    "line 5, column 23: mapping values": ONE.format("a: b"),
    "line 6: description is given twice": ONE.format("a\n        description: b"),
    "line 9: roles.researcher.tasks.compare.descripton is not a key here. Use description": SAMPLE.replace(
        "description", "descripton"
    ),
    "line 6: roles.researcher.message_steering must be true or false": SAMPLE.replace("true", "maybe"),
    "line 2: roles.a.tasks is missing": "roles:\n  a:\n",
    "line 5: YAML takes a leading !": ONE.format("!new start again"),
    "line 5: there is a control character": ONE.format("\x07"),
    "Remove any ``` lines": f"```yaml\n{SAMPLE}```",
    "too large or too deep": BOMB,
    "line 1: this is too large or too deep": "roles: &a {a: *a}",
    "nested more than 20 deep": "[" * 100_000,
    "over the limit of 256 KiB": "#" * 300_000,
}


@pytest.mark.parametrize("said", BROKEN)
def test_a_broken_file_is_reported_with_its_place_and_left_alone(said):
    (path := Path("agents.yaml")).write_text(BROKEN[said])
    with pytest.raises(SetupError, match=r"agents\.yaml") as error:
        RolesFile(path)
    assert said in str(error.value) and path.read_text() == BROKEN[said]


def test_a_file_as_people_write_it_is_read_as_meant():
    text = "framework: praisonai\nroles:\n  a: &a\n    goal:\xa0no\n    tools: ['']\n    backstory:\n"
    text += (
        "    tasks: {1: {description: 1.10}}\n  b:\n    <<: *a\n    tools: shell, read_file\n    message_steering: Off"
    )
    (path := Path("agents.yaml")).write_text(text, encoding="utf-8-sig", newline="\r\n")
    file = RolesFile(path)
    a, b = file.roles.values()
    assert (a.instructions, a.tools, a.message_steering) == ("Your role: a\nYour goal: no", (), True)
    assert [(task.title, task.text) for task in file.tasks] == [("a.1", "1.10"), ("b.1", "1.10")]
    assert (b.tools, b.message_steering) == (("shell", "read_file"), False)


async def test_a_role_that_was_cut_short_is_ended_and_not_resumed_as_another(terminal, model):
    running = terminal.run(ONE.format("the first file"))
    await model.next()
    running.cancel()
    await asyncio.wait([running])
    running = terminal.run(ONE.format("the second file"))
    await terminal.shows("is not resumed")
    (request := await model.next()).say("done")
    assert await running == 0 and "the second file" in request.text and len(model.requests) == 2
