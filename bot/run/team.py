"""What a tool can ask of the team that its run works for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from bot.core.checklist import Step
from bot.core.events import PlanShown
from bot.core.rules import notes
from bot.core.state import MAIN
from bot.run import recalling
from bot.run.context import RunContext
from bot.tools.base import ToolError


@dataclass(frozen=True, slots=True)
class RunsTeam:
    context: RunContext
    name: str  # of the history that calls

    async def show_plan(self, steps: Sequence[Step]) -> None:
        if self.name != MAIN:
            raise ToolError("The agent that leads the job keeps the plan. Go on with your part.")
        await self.context.record(PlanShown(tuple(steps)))

    async def recall(self, words: str) -> str:
        return await recalling.recall(self.context, words)

    async def propose_note(self, note: str) -> None:
        if objection := await self.context.commit(partial(notes.propose, text=note)):
            raise ToolError(objection)
