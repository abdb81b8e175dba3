"""One iteration of a loop is one run. Its ending starts the next in the same transaction, so no stop falls between."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from bot.core import briefing, reports
from bot.core.errors import SetupError, SteerbotError
from bot.core.events import (
    Cause,
    ContextCleared,
    LoopAdvanced,
    MessageMoved,
    RunBriefed,
    RunOutcome,
    SteeringSeen,
    StopRequested,
    Told,
)
from bot.core.posts import notice
from bot.core.rules import access
from bot.core.rules.endings import Ending, post_answer
from bot.core.rules.prompts import Choice
from bot.core.spec import Guidance, LoopJob
from bot.core.state import MAIN
from bot.core.tags import lone_tags_last
from bot.core.text import brief, count
from bot.core.transaction import Transaction
from bot.loop import progress, records, steering, wording
from bot.loop.answers import Answer, blocked_task
from bot.loop.project import Project
from bot.loop.tasks import Task
from bot.run import jobs
from bot.run.access import look_up
from bot.run.context import RunContext, RunOver
from bot.run.questions import ask
from bot.run.reading import read_inbox
from bot.run.steps import TRY_AGAIN, Driver, drive_past_questions
from bot.store.thread import Interrupted
from bot.workspace.base import WorkspaceError


async def iteration(context: RunContext, driver: Driver, project: Project) -> Ending:
    return await _Iteration(context, driver, project).run()


class _Iteration:
    def __init__(self, context: RunContext, driver: Driver, project: Project) -> None:
        self._context = context
        self._driver = driver
        self._project = project

    @property
    def _loop(self) -> LoopJob:
        job = self._context.run.spec.job
        assert isinstance(job, LoopJob)
        return job

    @property
    def _has_begun(self) -> bool:
        return self._loop.run == self._context.run.id

    async def run(self) -> Ending:
        context = self._context
        try:
            if not self._has_begun:
                await self._begin()
            # Only a loop in a person's own folder is worth a task while it waits: they may answer by saving the file.
            with context.awake() if context.run.spec.folder else nullcontext():
                answer, cut_short = await self._attempt()
                return await self._conclude(answer, cut_short)
        except (Interrupted, RunOver, SteerbotError):
            if self._has_begun:
                with suppress(SteerbotError):
                    await self._sum_up()
            raise

    async def _sum_up(self) -> None:
        """For a loop that is stopped or fails."""
        context = self._context
        await records.save_history(self._project, context.state, self._loop)
        summary = progress.summary(self._loop, await self._project.tasks(), context.run, context.clock.now())
        await context.commit(lambda tx: tx.post(notice(summary)))

    async def _begin(self) -> None:
        context = self._context
        project = self._project
        async with context.stoppable():
            await context.workspace.prepare()
        await project.check()
        await project.add_missing(wording.working_files(context.clock.now()))
        tasks = await project.tasks()
        items = await project.items()
        loop = await self._with_allowed_guidance(self._carried_over())
        still_there = {*items, *(task.id for task in tasks)}
        loop = replace(
            loop,
            run=context.run.id,
            began=loop.began or context.clock.now(),
            parked={what: why for what, why in loop.parked.items() if what in still_there},
            open_at_start=tuple(task.id for task in tasks if not task.passes),
            log_at_start=await project.log_digest(),
        )
        instructions = wording.instructions(loop, context.workspace.inside, await project.prompt())
        if self._restart():
            instructions += f"\n\n{briefing.restarted(context.state.irreversible)}"

        def begin(tx: Transaction) -> None:
            tx.emit(ContextCleared())
            tx.emit(RunBriefed(instructions))
            item = _assign(tx, loop, items, tasks)
            for entry in tx.thread.entries("followup"):  # the run that they waited for was the last iteration
                tx.emit(MessageMoved(entry.id, "task"))
            work = item or next(map(str, progress.remaining(loop, tasks)), "no task is open")
            tx.post(notice(f"Iteration {loop.iteration} of {loop.last_iteration}: {brief(work)}"))

        await context.commit(begin)

    def _restart(self) -> StopRequested | None:
        last = self._context.state.last_run
        return last.stop if last and last.stop and last.stop.then == "restart" else None

    def _carried_over(self) -> LoopJob:
        """Continue and a restart start a run with the loop as it stood in the last one."""
        loop = self._loop
        last = self._context.state.last_run
        if last and loop.run:
            loop = progress.after(loop, last, last.heard)
        restart = self._restart()
        if restart and restart.by and restart.text:
            said = Guidance(f"{brief(restart.by.name)}: {restart.text}", restart.by)
            loop = replace(loop, standing=(*loop.standing, said))
        return loop

    async def _with_allowed_guidance(self, loop: LoopJob) -> LoopJob:
        context = self._context
        authors = [said.author for said in loop.standing if said.author]
        async with context.stoppable():
            current = await look_up(authors, context.policy, context.chat)
        return await context.commit(partial(access.without_barred_guidance, loop=loop, current=current))

    async def _attempt(self) -> tuple[str, str]:
        """The iteration's answer, or else what cut it short. One that got nowhere ends the loop, as would the next."""
        try:
            await jobs.prepare(self._context)
            return await self._work(), ""
        except RunOver as over:
            if over.ending.outcome != "out of budget" or not self._context.run.steps:
                raise
            why = over.ending.reason
        except SteerbotError as error:
            if isinstance(error, SetupError | WorkspaceError) or not self._context.run.steps:
                raise
            why = str(error)
        await read_inbox(self._context, MAIN)  # so that the run can end, and what came late stands in the next
        return "", f"It was cut short: {why}"

    async def _work(self) -> str:
        """Through the steering items and one task, until none is left or one is not finished."""
        while True:
            async with steering.watching(self._context, self._project):
                asked = _tags_to_ask(self._loop)
                text = await drive_past_questions(self._context, self._driver, asked=asked, tidy=lone_tags_last)
            answer = Answer.parse(text)
            loop = self._loop
            if answer.last_tag in ("DECIDE", "BLOCKED"):
                return text
            if not loop.item:
                loop = replace(loop, report=text)
            elif answer.finishes_item:
                await self._project.remove_item(loop.item, loop.copies)
            elif loop.item in await self._project.items():
                return text
            items = await self._project.items()
            tasks = await self._project.tasks()
            on_the_item = answer.words if loop.item else ""
            if loop.report is not None and set(items) <= set(loop.parked):
                await self._context.record(LoopAdvanced(replace(loop, item=""), self._context.run.assignment))
                return f"{on_the_item}\n\n{loop.report}".strip()
            await self._context.commit(partial(_assign, loop=loop, items=items, tasks=tasks, answer=on_the_item))

    async def _conclude(self, text: str, cut_short: str) -> Ending:
        context = self._context
        loop = self._loop
        answer = Answer.parse(text)
        tasks = await self._project.tasks()
        notes = [cut_short, await self._leave_records(tasks, text or cut_short)]
        if blocked := answer.tags.get("BLOCKED"):
            what = loop.item or blocked_task(blocked, progress.remaining(loop, tasks))
            loop = replace(loop, parked=loop.parked | {what: blocked.reason})
        open_items = set(await self._project.items()) - set(loop.parked)
        has_work = bool(progress.remaining(loop, tasks) or open_items)
        context.check_stop()

        def end(outcome: RunOutcome, reason: str, cause: Cause = "") -> Ending:
            summary = progress.summary(loop, tasks, context.run, context.clock.now())
            return Ending(outcome, answer.words, _lines(reason, *notes, summary), cause)

        if decide := answer.tags.get("DECIDE"):
            return end("blocked", f"a person must decide: {decide.payload}", "decision")
        if blocked and not loop.keep_going:
            return end("blocked", blocked.reason)
        parked = progress.blocked(loop, tasks)
        if parked and not has_work:
            if not loop.asks:
                return end("blocked", "all that is left is blocked.")
            question = f"All that is left is blocked:\n{reports.listed(parked)}"
            await ask(context, "parked", MAIN, Choice(question, TRY_AGAIN))
            loop = replace(loop, parked={})
        elif "COMPLETE" in answer.tags and not has_work:
            return end("completed", "The loop is complete.")
        elif "COMPLETE" in answer.tags:
            notes.append("The agent said COMPLETE, which does not count while work is open.")
        if loop.iteration == loop.last_iteration:
            return end("out of budget", f"the loop has used its {count(loop.iteration, 'iteration')}.", "iterations")
        totals = progress.totals(loop, tasks, context.run, context.clock.now())
        reason = _lines(f"Iteration {loop.iteration} ended: {totals}", *notes)
        following = progress.after(loop, context.run, context.state.entries("task", "steer", "answer"))
        return Ending("completed", answer.words, reason, next_job=following)

    async def _leave_records(self, tasks: Sequence[Task], log_text: str) -> str:
        """Returns a warning, if there is one."""
        was_open = set(self._loop.open_at_start)
        finished = [task for task in tasks if task.passes and task.id in was_open]
        await records.save_history(self._project, self._context.state, self._loop)
        await records.add_log_entry(self._project, self._loop, finished, log_text, self._context.clock.now())
        return await records.commit(self._context, finished)


def _assign(tx: Transaction, loop: LoopJob, items: list[str], tasks: list[Task], answer: str = "") -> str:
    """Gives the model the first steering item, which it returns, or else the tasks. `answer` is on the last item."""
    post_answer(tx, answer)
    item = next((item for item in items if item not in loop.parked), "")
    loop = replace(loop, item=item, copies=items.count(item))
    assignment = wording.assignment(loop, tasks)
    tx.emit(LoopAdvanced(loop, assignment))
    tx.emit(SteeringSeen(tuple(items)))
    has_instructions = bool(tx.thread.contexts[MAIN].history)
    tx.emit(Told(MAIN, assignment if has_instructions else f"{tx.run.briefing}\n\n{assignment}"))
    return item


def _tags_to_ask(loop: LoopJob) -> tuple[str, ...]:
    if not loop.asks:
        return ()
    return ("DECIDE",) if loop.keep_going else ("DECIDE", "BLOCKED")


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
