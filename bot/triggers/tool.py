"""The `schedule` tool. A schedule starts runs for good, so making one needs approval."""

import secrets
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Self

from pydantic import Field, model_validator

from bot.config.triggers import Cron, Iterations, Moment, Task, Zone
from bot.core.clock import Clock
from bot.core.effects import Effect
from bot.core.inputs import ThreadRef
from bot.core.times import Timing
from bot.engine.handle import ThreadHandle
from bot.tools.base import Arguments, Plan, Result, Scene, Tool, ToolError, tool
from bot.triggers.controls import Controls
from bot.triggers.trigger import Trigger

_TIMES_SHOWN = 3


class Schedule(Arguments):
    """Have a task done later or repeatedly, in this channel. People list, pause and delete these with !schedules."""

    task: Task = Field("", description="Complete in itself: its run sees nothing of this thread.")
    cron: Cron = Field("", description='Five fields, such as "0 9 * * MON-FRI".')
    at: Moment = Field("", description='In place of cron, one local time, such as "2030-01-31 09:00".')
    timezone: Zone = Field(description="Such as Europe/Berlin. Ask if you do not know the person's.")
    quiet: bool = Field(False, description="Post nothing when a run finds nothing.")
    loop: Iterations = Field(0, description="In place of task, work through .agent/tasks.json for this many rounds.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.cron) == bool(self.at):
            raise ValueError("give exactly one of cron and at")
        if bool(self.task) == bool(self.loop):
            raise ValueError("give exactly one of task and loop")
        return self


def schedule_tool(
    ref: ThreadRef,
    thread_of: Callable[[ThreadRef], Awaitable[ThreadHandle]],
    is_private: Callable[[ThreadRef], Awaitable[bool]],
    controls: Controls,
    clock: Clock,
) -> Tool:
    @tool("schedule", Schedule)
    def plan(arguments: Schedule, scene: Scene) -> Plan:
        timing = Timing(arguments.cron, arguments.at, arguments.timezone)
        times = list(islice(timing.after(clock.now()), _TIMES_SHOWN))
        if not times:
            raise ToolError(f"That time has passed: it is now {timing.show(clock.now())}. Give a later one.")
        controls.check_room(ref.channel)
        shown = "; ".join(map(timing.show, times))
        when = f"next on {shown}" if timing.cron else f"once, on {shown}"

        async def run() -> Result:
            thread = await thread_of(ref)
            schedule = Trigger(
                name=f"schedule-{secrets.token_hex(4)}",
                platform=ref.platform,
                channel=ref.channel,
                owner=thread.state.live_run.requester,
                task=scene.mask(arguments.task),
                loop=arguments.loop,
                quiet=arguments.quiet and not arguments.loop,
                timing=timing,
                origin=thread.ref,
                is_private=await is_private(thread.ref),
            )
            await controls.add(schedule, due=times[0])
            return Result(f"Made {schedule.name}, which runs {when}.")

        warning = f"This will start by itself {when} ({timing.timezone})."
        return Plan(Effect.IRREVERSIBLE, f"{timing}: {arguments.task or 'the loop'}", run, warning, killable=False)

    return plan
