"""Tools that work with the team: a plan that people can correct, earlier threads, and notes for later runs."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from bot.core.checklist import MAX_STEP_CHARS, MAX_STEPS, PROGRESS_ELSEWHERE, Progress, Step
from bot.core.effects import Effect
from bot.core.rules.notes import MAX_PROPOSED_CHARS
from bot.tools.base import Arguments, Plan, Result, Scene, Team, Tool, ToolError, tool


def _progress(given: Any) -> Any:
    return PROGRESS_ELSEWHERE.get(given, given) if isinstance(given, str) else given


class PlanStep(Arguments):
    step: str = Field(min_length=1, max_length=MAX_STEP_CHARS, validation_alias=AliasChoices("step", "content"))
    status: Annotated[Progress, BeforeValidator(_progress)] = "todo"


class UpdatePlan(Arguments):
    """Show people your plan, so that they can correct it early. For work of more than three steps: give it once you
    know your approach, and give all of it again, beside your other calls, as steps are done or guidance changes it."""

    steps: list[PlanStep] = Field(max_length=MAX_STEPS, description="A few words each.")


class Recall(Arguments):
    """Search what people and you said in this channel's earlier threads. Returns quotes, with links to cite."""

    words: str = Field(min_length=1, max_length=500, description='A few distinctive words; "a phrase" in quotes.')


class ProposeNote(Arguments):
    """Propose a note for every later run in this channel, which a person can accept. Only for a lasting fact or
    preference that you had to be told or to work out, and that the project's files do not give."""

    note: str = Field(min_length=1, max_length=MAX_PROPOSED_CHARS)


@tool("update_plan", UpdatePlan)
def update_plan(call: UpdatePlan, scene: Scene) -> Plan:
    async def run() -> Result:
        await _team(scene).show_plan([Step(each.step, each.status) for each in call.steps])
        return Result("People see the plan. Go on.")

    current = next((each.step for each in call.steps if each.status != "done"), "")
    return Plan(Effect.READ, current, run, keeps_its_place=True)


@tool("recall", Recall)
def recall(call: Recall, scene: Scene) -> Plan:
    async def run() -> Result:
        return Result(await _team(scene).recall(call.words))

    return Plan(Effect.READ, call.words, run)


@tool("propose_note", ProposeNote)
def propose_note(call: ProposeNote, scene: Scene) -> Plan:
    async def run() -> Result:
        await _team(scene).propose_note(call.note)
        return Result("Proposed. It is kept only if a person accepts it; do not wait for that.")

    return Plan(Effect.READ, call.note, run, keeps_its_place=True)


def _team(scene: Scene) -> Team:
    if scene.team is None:
        raise ToolError("Only a run can use this tool.")
    return scene.team


def teamwork_tools(others: Sequence[Tool]) -> list[Tool]:
    """They give way to a package's tool that has the same name."""
    taken = {other.name for other in others}
    return [each for each in (update_plan, recall, propose_note) if each.name not in taken]
