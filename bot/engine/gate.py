"""Does the waiting around the gate's rule: catch-up, the checkpoint, and a person's approval."""

from contextlib import suppress
from functools import partial

from bot.core.effects import Effect, is_gated, rule_for
from bot.core.posts import Upload
from bot.core.rules import calls, prompts
from bot.core.rules.prompts import Evidence
from bot.core.text import head_and_tail
from bot.core.transaction import Tx
from bot.engine.session import Session
from bot.store.thread import Interrupted
from bot.workspace.base import WorkspaceError

_INLINE_DIFF_CHARS = 4_000


async def admit(session: Session, call_id: str, effect: Effect, warning: str = "", grant: str = "") -> bool:
    """True once the call has started and must be run; False once it has a result without running."""
    call, catch_up = session.run.calls[call_id].plan, session.link.catch_up
    rule = rule_for(call.tool, session.profile.rules)
    gated, prepared = is_gated(effect, rule), effect is Effect.READ

    def attempt(tx: Tx) -> calls.Admission:
        return calls.admit(tx, call_id, effect, gated=gated, ready=prepared and not catch_up.behind(session.thread))

    def held() -> bool:
        return calls.steer_holds(session.state, call.context, gated=gated)

    while True:
        with suppress(Interrupted):
            async with session.unless(held):
                await catch_up.thread(session.thread)
                if not prepared:
                    try:
                        await session.checkpoint()
                    except WorkspaceError as error:
                        gated = is_gated(Effect.IRREVERSIBLE, rule)
                        warning = f"{warning} The files could not be checkpointed, so !undo will not work. {error}"
                    prepared = True
        # After a power cut too, an action that cannot be undone must be known to have started.
        admission = await session.commit(attempt, durable=gated or effect is Effect.IRREVERSIBLE)
        if admission == "ask":
            writes = calls.writes_started(session.run)
            with suppress(Interrupted):
                async with session.unless():
                    evidence = await _evidence(session, warning.strip(), grant)
                await session.commit(partial(_ask, call_id=call_id, evidence=evidence, writes=writes))
        elif admission != "wait":
            return admission == "started"
        elif prepared and not catch_up.behind(session.thread):
            await session.wait()


def _ask(tx: Tx, call_id: str, evidence: Evidence, writes: int) -> None:
    """Unless a steer, or a worker's write, came while the evidence was gathered."""
    if calls.writes_started(tx.run) == writes and calls.admit(tx, call_id, Effect.IRREVERSIBLE, gated=True) == "ask":
        prompts.request_approval(tx, tx.run.calls[call_id], evidence)


async def _evidence(session: Session, warning: str, grant: str) -> Evidence:
    try:
        changes = await session.workspace.changes()
    except WorkspaceError as error:
        return Evidence(f"{warning} I cannot show what this thread has changed. {error}".strip(), grant)
    diff = session.engine.clean(changes.diff)
    whole: Upload | None = None
    if len(diff) > _INLINE_DIFF_CHARS:
        whole = await session.upload("changes.diff", diff.encode())
    return Evidence(warning, grant, changes.summary, head_and_tail(diff, _INLINE_DIFF_CHARS), whole)
