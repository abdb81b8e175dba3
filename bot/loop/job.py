"""One iteration of a loop is one run. Its ending starts the next in the same transaction, so no stop falls between."""

import asyncio
import time
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from bot.core import briefing, reports
from bot.core.errors import SetupError, SteerbotError
from bot.core.events import ContextCleared, MessageMoved, Noted, RunBriefed, RunOutcome, Told
from bot.core.posts import Block, Post, notice
from bot.core.rules.runs import Ending
from bot.core.state import MAIN
from bot.core.tags import Tag, closing_tag, lone_tags_last, question_and_options
from bot.core.text import brief, count
from bot.core.transaction import Tx
from bot.engine import jobs, steps
from bot.engine.questions import ask, ask_and_tell
from bot.engine.reading import read_inbox
from bot.engine.session import RunOver, Session
from bot.loop import project, records, steering, wording
from bot.loop.project import PROMPT, STEERING, Task
from bot.loop.state import Loop
from bot.store.thread import Interrupted
from bot.workspace.base import WorkspaceError, WorkspaceSpec

UNDECIDED = "a person must decide: "
_INSTRUCTIONS = "loop's instructions"  # a note
_TRY_AGAIN = ("Try again",)


def guarded(spec: WorkspaceSpec) -> WorkspaceSpec:
    """These files speak with a person's voice, so the agent may not write them."""
    return replace(spec, protected=(*spec.protected, Path(PROMPT), Path(STEERING)))


async def iteration(session: Session) -> Ending:
    return await _Iteration(session).run()


class _Iteration:
    def __init__(self, session: Session) -> None:
        self.session = session
        spec, key = session.profile.workspace, session.state.ref.key
        self.folder = session.engine.workspaces.get(key, spec).folder  # the loop's own way in
        session.workspace = session.engine.workspaces.get(key, guarded(spec))

    @property
    def loop(self) -> Loop:
        return Loop(**self.session.run.start.arguments)

    async def run(self) -> Ending:
        session = self.session
        if self.loop.folder not in ("", str(session.workspace.root)):
            raise SetupError(f"This loop works in {self.loop.folder}. Run `steerbot loop` there to go on with it.")
        try:
            if self.loop.run != session.run.id:
                await self._begin()
            # Only a loop in a person's own folder is worth a task while it waits: they may answer by saving the file.
            with session.awake() if self.loop.folder else nullcontext():
                return await self._conclude(*await self._attempt())
        except (Interrupted, RunOver, SteerbotError):
            if self.loop.run == session.run.id:
                with suppress(SteerbotError):
                    await records.save_history(session, self.folder, self.loop)
                    summary = self.loop.summary(await self._tasks(), session.run, time.time())
                    await session.commit(lambda tx: tx.post(notice(summary)))
            raise

    async def _tasks(self) -> list[Task]:
        return await asyncio.to_thread(project.read_tasks, self.folder)

    async def _items(self) -> list[str]:
        """With secrets masked, as the journal and the model have them."""
        return [self.session.engine.clean(item) for item in await asyncio.to_thread(steering.read_items, self.folder)]

    def _remove(self, loop: Loop) -> None:
        for item in set(steering.read_items(self.folder)):
            if self.session.engine.clean(item) == loop.item:
                steering.remove(self.folder, item, loop.copies)

    async def _begin(self) -> None:
        session, folder, last = self.session, self.folder, self.session.state.last_run
        async with session.unless():
            await session.workspace.prepare()
        await asyncio.to_thread(project.check, folder)
        await asyncio.to_thread(project.add_missing, folder, wording.working_files())
        loop = self.loop.after(last, last.heard) if last and self.loop.run else self.loop  # on Continue or a restart
        restart = last.stop if last and last.stop and last.stop.then == "restart" else None
        if restart and restart.by and restart.text:
            loop = replace(loop, standing=[*loop.standing, f"{brief(restart.by.name)}: {restart.text}"])
        tasks, items = await self._tasks(), await self._items()
        still_there = {*items, *(task.id for task in tasks)}
        loop = replace(
            loop,
            run=session.run.id,
            began=loop.began or time.time(),
            parked={what: why for what, why in loop.parked.items() if what in still_there},
            open_at_start=[task.id for task in tasks if not task.passes],
            log_at_start=await asyncio.to_thread(project.log_digest, folder),
        )
        text = wording.instructions(loop, folder.inside, await asyncio.to_thread(project.read_text, folder, PROMPT))
        if restart:
            text += f"\n\n{briefing.restarted(session.state.irreversible)}"

        def begin(tx: Tx) -> None:
            tx.emit(ContextCleared())
            tx.emit(Noted(_INSTRUCTIONS, session.engine.clean(text)))
            self._assign(tx, loop, items, tasks)
            for entry in tx.thread.entries("followup"):  # the run that they waited for was the last iteration
                tx.emit(MessageMoved(entry.id, "task"))
            work = self.loop.item or next(map(str, loop.remaining(tasks)), "no task is open")
            tx.post(notice(f"Iteration {loop.iteration} of {loop.last_iteration}: {brief(work)}"))

        await session.commit(begin)

    def _assign(self, tx: Tx, loop: Loop, items: list[str], tasks: list[Task], said: str = "") -> None:
        """Gives the model the first steering item or, with none left, the tasks. `said` is its word on the last."""
        if said:
            tx.post(Post("answer", (Block("markdown", said),)))
        item = next((item for item in items if item not in loop.parked), "")
        loop = replace(loop, item=item, copies=items.count(item))
        assignment = self.session.engine.clean(wording.assignment(loop, tasks))
        tx.emit(RunBriefed(f"{tx.thread.notes[_INSTRUCTIONS]}\n\n{assignment}", asdict(loop)))
        tx.emit(Noted(steering.SEEN, items))
        tx.emit(Told(MAIN, assignment if tx.thread.contexts[MAIN].history else tx.run.briefing))

    async def _attempt(self) -> tuple[str, str]:
        """The iteration's answer, or else what cut it short. One that got nowhere ends the loop, as would the next."""
        session = self.session
        try:
            await jobs.prepare(session)
            return await self._work(), ""
        except (RunOver, SteerbotError) as error:
            if isinstance(error, RunOver) and error.ending.outcome != "out of budget":
                raise
            if isinstance(error, SetupError | WorkspaceError) or not session.run.steps:
                raise
            await read_inbox(session, MAIN)  # so that the run can end, and what came late stands in the next
            return "", f"It was cut short: {error.ending.reason if isinstance(error, RunOver) else error}"

    async def _work(self) -> str:
        session = self.session
        while True:
            async with steering.watching(session, self.folder):
                answer = lone_tags_last(await (session.profile.driver or steps.drive)(session))
                tag, loop = closing_tag(answer), self.loop
                if tag and tag.name in ("DECIDE", "BLOCKED"):
                    if not loop.asks or (tag.name == "BLOCKED" and loop.keep_going):
                        return answer
                    blocked = f"Blocked: {tag.payload}", _TRY_AGAIN
                    question, options = question_and_options(tag.payload) if tag.name == "DECIDE" else blocked
                    await ask_and_tell(session, MAIN, f"{tag.before}\n\n{question}".strip(), options)
                    continue
            if not loop.item:
                loop = replace(loop, report=answer)
            elif _finishes_item(answer):
                await asyncio.to_thread(self._remove, loop)
            elif loop.item in await self._items():
                return answer
            items, tasks = await self._items(), await self._tasks()
            said = _tags(answer)[1] if loop.item else ""
            if loop.report is not None and set(items) <= set(loop.parked):
                await session.record(RunBriefed(session.run.briefing, asdict(replace(loop, item=""))))
                return f"{said}\n\n{loop.report}".strip()
            await session.commit(partial(self._assign, loop=loop, items=items, tasks=tasks, said=said))

    async def _conclude(self, answer: str, trouble: str) -> Ending:
        session, loop, tasks = self.session, self.loop, await self._tasks()
        tags, said = _tags(answer)
        await records.save_history(session, self.folder, loop)
        was_open = set(loop.open_at_start)
        finished = [task for task in tasks if task.passes and task.id in was_open]
        notes = [trouble, await records.log_and_commit(session, self.folder, loop, finished, answer or trouble)]
        if blocked := tags.get("BLOCKED"):
            reason = blocked.payload or "the agent gave no reason."
            loop = replace(loop, parked=loop.parked | {loop.item or _task_named(reason, loop.remaining(tasks)): reason})
        has_work = bool(loop.remaining(tasks) or set(await self._items()) - set(loop.parked))
        session.check_stop()

        def end(outcome: RunOutcome, reason: str) -> Ending:
            summary = loop.summary(tasks, session.run, time.time())
            return Ending(outcome, said, "\n".join(filter(None, (reason, *notes, summary))))

        if decide := tags.get("DECIDE"):
            return end("blocked", UNDECIDED + decide.payload)
        if blocked and not loop.keep_going:
            return end("blocked", reason)
        if not has_work and (parked := loop.blocked(tasks)):
            if not loop.asks:
                return end("blocked", "all that is left is blocked.")
            await ask(session, "parked", MAIN, f"All that is left is blocked:\n{reports.listed(parked)}", _TRY_AGAIN)
            loop = replace(loop, parked={})
        elif "COMPLETE" in tags and not has_work:
            return end("completed", "The loop is complete.")
        elif "COMPLETE" in tags:
            notes.append("The agent said COMPLETE, which does not count while work is open.")
        if loop.iteration == loop.last_iteration:
            return end("out of budget", f"the loop has used its {count(loop.iteration, 'iteration')}.")
        progress = f"Iteration {loop.iteration} ended: {loop.progress(tasks, session.run, time.time())}"
        following = loop.after(session.run, session.state.entries("task", "steer", "answer"))
        return Ending("completed", said, "\n".join(filter(None, (progress, *notes))), repeat_with=asdict(following))


def _tags(answer: str) -> tuple[dict[str, Tag], str]:
    """The tags that close a message, and the words before them."""
    tags = {}
    while tag := closing_tag(answer):
        tags[tag.name], answer = tag, tag.before
    return tags, answer


def _finishes_item(answer: str) -> bool:
    """Ralph's own STEERING.md asks for the closing words "Steering complete"."""
    tags, said = _tags(answer)
    if "STEERING" in tags:
        return tags["STEERING"].payload.upper() == "DONE"
    return said.rstrip(" \n.!`*").lower().endswith("steering complete")


def _task_named(reason: str, remaining: list[Task]) -> str:
    """The task that the reason begins with, or else the one that the loop proposed."""
    first_word = reason.split()[0].strip("`*:,.").casefold()
    named = [task for task in remaining if task.id.casefold() == first_word] or remaining
    return named[0].id if named else "The loop"
