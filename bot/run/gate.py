"""Does the waiting around the gate's rule: catch-up, new protections, the checkpoint, and a person's approval."""

from contextlib import suppress
from dataclasses import dataclass

from bot.core.effects import Effect, is_gated
from bot.core.rules import calls, prompts
from bot.core.rules.prompts import Evidence
from bot.core.text import head_and_tail
from bot.core.transaction import Transaction
from bot.run.context import RunContext
from bot.store.thread import Interrupted
from bot.workspace.base import WorkspaceError

NOT_BESIDE_OUTSIDE = "none may run beside a command with outside=true"
_INLINE_DIFF_CHARS = 4_000


@dataclass(frozen=True, slots=True)
class Particulars:
    """What a call's `Plan` says besides its effect."""

    warning: str = ""
    grant: str = ""
    runs_alone: bool = False


async def admit(context: RunContext, call_id: str, effect: Effect, particulars: Particulars | None = None) -> bool:
    """True once the call has started and must be run; False once it has a result without running."""
    return await _Gate(context, call_id, effect, particulars or Particulars()).admit()


class _Gate:
    def __init__(self, context: RunContext, call_id: str, effect: Effect, particulars: Particulars) -> None:
        self._runs_alone = particulars.runs_alone
        self._context = context
        self._call = context.run.calls[call_id].plan
        self._effect = effect
        self._warning = particulars.warning
        self._grant = particulars.grant
        self._rule = context.rule_for(self._call.tool)
        self._gated = is_gated(effect, self._rule)
        self._needs_checkpoint = effect is not Effect.READ

    async def admit(self) -> bool:
        while True:
            with suppress(Interrupted):
                await self._prepare()
            if await self._context.losses.hold(self._call.id):
                return False
            self._rule = self._context.rule_for(self._call.tool)
            if self._rule == "forbid":
                await self._context.commit(lambda tx: calls.forbid(tx, self._call.id))
                return False
            self._gated = self._gated or is_gated(self._effect, self._rule)
            # After a power cut too, an action that cannot be undone must be known to have started.
            durable = self._gated or self._effect is Effect.IRREVERSIBLE
            admission = await self._context.commit(self._attempt, durable=durable)
            if admission == "ask":
                with suppress(Interrupted):
                    await self._ask()
            elif admission != "wait":
                return admission == "started"
            elif self._is_prepared():
                await self._context.wait()

    def _is_prepared(self) -> bool:
        return not (self._needs_checkpoint or self._context.chat.is_behind() or self._context.confiner.is_outdated)

    def _is_held(self) -> bool:
        return calls.steer_holds(self._context.state, self._call.context, gated=self._gated)

    async def _prepare(self) -> None:
        async with self._context.stoppable(self._is_held):
            await self._context.chat.catch_up()
            await self._context.confiner.update()
            if not self._needs_checkpoint:
                return
            try:
                await self._context.checkpoint()
                await self._context.confiner.look_for_new_paths()
            except WorkspaceError as error:
                self._gated = is_gated(Effect.IRREVERSIBLE, self._rule)
                self._warning += f" The files could not be checkpointed, so !undo will not work. {error}"
            self._needs_checkpoint = False

    def _attempt(self, tx: Transaction) -> calls.Admission:
        ready = self._is_prepared() and not self._context.is_shutting_down
        return calls.admit(tx, self._call.id, self._effect, gated=self._gated, ready=ready)

    async def _ask(self) -> None:
        writes_before = calls.writes_started(self._context.run)
        async with self._context.stoppable():
            if self._runs_alone:
                await self._context.end_processes(NOT_BESIDE_OUTSIDE)
            evidence = await self._evidence()

        def ask(tx: Transaction) -> None:
            """Unless a steer, or a worker's write, came while the evidence was gathered."""
            is_current = calls.writes_started(tx.run) == writes_before
            if is_current and calls.admit(tx, self._call.id, Effect.IRREVERSIBLE, gated=True) == "ask":
                prompts.request_approval(tx, tx.run.calls[self._call.id], evidence)

        await self._context.commit(ask)

    async def _evidence(self) -> Evidence:
        try:
            changes = await self._context.workspace.changes()
        except WorkspaceError as error:
            warning = f"{self._warning} I cannot show what this thread has changed. {error}"
            return Evidence(warning.strip(), self._grant)
        diff = self._context.mask(changes.diff)  # before it is cut
        whole_diff = None
        if len(diff) > _INLINE_DIFF_CHARS:
            whole_diff = await self._context.upload("changes.diff", diff.encode(errors="replace"))
        return Evidence(
            warning=self._warning.strip(),
            grant=self._grant,
            changes=changes.summary,
            diff=head_and_tail(diff, _INLINE_DIFF_CHARS),
            whole_diff=whole_diff,
        )
