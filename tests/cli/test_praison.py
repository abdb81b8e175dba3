"""Roles files in the forms that PraisonAI's users write."""

from pathlib import Path

import pytest

from bot import SetupError
from bot.cli.roles.file import RolesFile
from bot.cli.roles.tool_names import our_names
from tests.agent.conftest import settings  # noqa: F401 (a fixture)
from tests.cli.test_run import terminal  # noqa: F401 (a fixture)

CREW = """
framework: crewai
topic: tide pools
variables: {reader: children, colours: [red, green]}
agents:
  writer:
    instructions: You write for {reader}.
    verbose: true
    memory: false
    tools: [write_file, '']
    tasks:
      write:
        description: 'Write on {topic} in {{colours}}, as {"title": {unknown}}.'
        context: [facts]
        output_file: out/{reader}.md
  scout:
    role: Scout
    llm: {model: MODEL, temperature: 0.2}
    tools: [InternetSearchTool]
    tasks:
      facts: {description: Find facts.}
      rumours: {description: Find rumours.}
dependencies:
  - write: [rumours]
"""
TWO = "roles:\n  a: {tasks: {first: {description: x}}}\n  b: {tasks: {second: {description: y}}}\n"
STEPS = "variables: {towns: [Ayr, Bude]}\nagents: {a: {goal: g}}\nsteps:\n"


def load(text):
    (path := Path("agents.yaml")).write_text(text)
    return RolesFile(path)


async def test_a_crew_runs_in_its_order_with_its_variables_context_and_output_file(terminal, model, settings):  # noqa: F811
    with pytest.raises(SetupError, match=r"line 19: .*STEERBOT_SEARCH_PROVIDER"):
        await terminal.run(CREW.replace("MODEL", model.env["STEERBOT_MODEL"]))
    settings |= {"STEERBOT_SEARCH_PROVIDER": "searxng", "STEERBOT_SEARCH_API_BASE": model.url}
    running = terminal.run(CREW.replace("MODEL", model.env["STEERBOT_MODEL"]))
    request = await model.next()
    assert "Find facts" in request.last and "web_search" in request.tools and "write_file" not in request.tools
    request.say("Crabs pinch.")
    (await model.next()).say("Crabs fly.")
    request = await model.next()
    assert "You write for children." in request.system
    assert 'Write on tide pools in red, green, as {"title": {unknown}}.' in request.text
    assert "> Crabs pinch." in request.text and "Crabs fly" not in request.text
    request.say("# Crabs")
    assert await running == 0
    await terminal.shows("The files are in")
    assert terminal.out.count("have no effect here: verbose, temperature.") == 1
    folder = terminal.out.partition("The files are in ")[2].strip()
    assert Path(folder, "out/children.md").read_text() == "# Crabs\n"


@pytest.mark.parametrize(
    "dependencies", ["[{task: first, depends_on: second}]", "[{first: [second]}]", "{a: b}", "[b, a]"]
)
def test_each_form_of_dependencies_orders_the_tasks(dependencies):
    assert [task.title for task in load(f"{TWO}dependencies: {dependencies}").tasks] == ["b.second", "a.first"]


@pytest.mark.parametrize(
    ("text", "tasks"),
    [
        ("agents: [{name: Ann, instructions: Count.}]\ntask: To three", [("Ann.task", "To three")]),
        ("input: owls\nagents: {a: {instructions: Explain.}}", [("a.task", "Explain.\n\nTopic: owls")]),
        ("agents: {a: {goal: g}, b: {goal: g}}\ntasks: {t: {description: Go, agent: b}}", [("b.t", "Go")]),
        ("roles: {a: {tasks: [{description: Go}]}}", [("a.task1", "Go")]),
        (
            "topic: '{x}'\nvariables: {x: no}\n" + TWO.replace("x", "'{topic}'"),
            [("a.first", "{x}"), ("b.second", "y")],
        ),
    ],
)
def test_work_is_found_wherever_the_file_puts_it(text, tasks):
    assert [(task.title, task.text) for task in load(text).tasks] == tasks


def test_steps_that_would_run_side_by_side_see_only_what_came_before_them():
    steps = "- {agent: a, action: Begin}\n- {agent: a, action: 'See {{item}}', loop: {over: towns}}\n"
    steps += "- parallel: [{agent: a, action: Left}, {agent: a, action: Right}]\n- {agent: a, action: End}"
    tasks = load(STEPS + steps).tasks
    assert [task.text for task in tasks] == ["Begin", "See Ayr", "See Bude", "Left", "Right", "End"]
    assert [task.context and len(task.context) for task in tasks] == [None, 1, 1, 3, 3, None]


REFUSED = {
    "line 5: steps.1.route is not supported": STEPS + "- {agent: a, action: x}\n- route: {yes: [a]}",
    "line 4: steps.0.agent must be one of a": STEPS + "- {agent: b, action: x}",
    "steps.0.loop.over must name a list": STEPS + "- {agent: a, action: x, loop: {over: cities}}",
    "line 4: process must be sequential": TWO + "process: hierarchical",
    "line 2: roles.a.memory is not supported": TWO.replace("a: {", "a: {memory: true, "),
    "roles.a.llm.base_url is not supported": TWO.replace("a: {", "a: {llm: {base_url: x}, "),
    "roles.a.toolsets must be among": TWO.replace("a: {", "a: {toolsets: [all], "),
    "first.output_file must name a file within": TWO.replace("x}", "x, output_file: ../x}"),
    "steps.0.output_file would be overwritten": STEPS + "- {agent: a, action: x, loop: {over: towns}, output_file: f}",
    "first.context names 'third', which is no task": TWO.replace("x}", "x, context: third}"),
    "waits for itself": TWO + "dependencies: [a, b, a]",
    "line 4: dependencies must be a list": TWO + "dependencies: [[a]]",
    "line 4: agents is another word for roles": TWO + "agents: {c: {goal: g}}",
    "too large once its variables": f"topic: {'x' * 100_000}\n" + TWO.replace("x", f"'{'{topic}' * 10_000}'"),
    "has over 500 tasks": STEPS.replace("Ayr", "x," * 600 + "x") + "- {agent: a, action: x, loop: {over: towns}}",
}


@pytest.mark.parametrize("said", REFUSED)
def test_what_would_change_the_meaning_is_refused_by_name(said):
    with pytest.raises(SetupError) as error:
        load(REFUSED[said])
    assert said in str(error.value)


def test_an_installed_tool_wins_over_praisonais_meaning_of_its_name():
    assert our_names(["Execute_Command", "search_web", "shell"], {"search_web"}) == ("shell", "search_web")
