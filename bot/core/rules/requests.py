"""What a program, rather than a person in chat, asks of a thread. Its words are never taken for a command."""

from bot.core.errors import SteerbotError
from bot.core.events import AgentChosen, MessageReceived, ThreadOpened
from bot.core.inputs import Person
from bot.core.rules import inbox, prompts, runs, sequences, undo
from bot.core.spec import RunSpec, SequenceTask
from bot.core.transaction import Transaction


class ThreadBusy(SteerbotError):
    def __init__(self) -> None:
        super().__init__("This thread already has a run. Steer it, or wait until it has ended.")


def start(tx: Transaction, spec: RunSpec, text: str, by: Person, key: str) -> bool:
    if not _may_start(tx, key):
        return False
    runs.start(tx, by, _moment(tx), spec, key=key)
    if text:
        tx.emit(MessageReceived(key, by, text, _moment(tx), "task"))
    return True


def start_sequence(tx: Transaction, tasks: tuple[SequenceTask, ...], by: Person, key: str) -> bool:
    if not _may_start(tx, key):
        return False
    sequences.start(tx, tasks, by, key)
    return True


def start_undo(tx: Transaction, by: Person) -> str:
    if tx.thread.run:
        raise ThreadBusy
    return undo.begin(tx, by, _moment(tx))


def steer(tx: Transaction, text: str, by: Person, key: str, *, priority: int, past_cap: bool) -> bool:
    """False if no run can take it. It never starts one."""
    if key in tx.thread.seen:
        return True
    if tx.thread.run is None or tx.run.stop:
        return False
    message = MessageReceived(key, by, text, _moment(tx), "steer", priority=priority)
    if past_cap:
        inbox.steer(tx, message)
    else:
        inbox.put_to_work(tx, message, "steer")
    return True


def stop(tx: Transaction, by: Person | None) -> bool:
    if tx.thread.run is None:
        return False
    if tx.run.stop is None or tx.run.stop.then in ("interrupt", "restart"):
        # No earlier than any message, so that none of them follows up.
        runs.stop_live_run(tx, by, max([tx.now, *(entry.at for entry in tx.thread.inbox.values())]))
    return True


def fail(tx: Transaction, reason: str) -> None:
    if tx.thread.run and not tx.run.stop:
        runs.fail(tx, reason)


def answer(tx: Transaction, id: str, text: str, by: Person) -> bool:
    prompt = tx.thread.answerable_prompt
    if prompt is None or prompt.id != id or prompt.opened.kind != "question":
        return False
    prompts.answer(tx, prompt, by, text)
    return True


def decide(tx: Transaction, id: str, by: Person, *, approved: bool) -> bool:
    prompt = tx.thread.answerable_prompt
    if prompt is None or prompt.id != id or prompt.opened.kind != "approval":
        return False
    return prompts.approve(tx, prompt, by) if approved else prompts.deny(tx, prompt, by)


def choose_agent(tx: Transaction, agent: str, arguments: tuple[str, ...]) -> None:
    if tx.thread.run and (agent, arguments) != (tx.run.spec.agent, tx.run.spec.agent_arguments):
        tx.emit(AgentChosen(agent, arguments))


def _may_start(tx: Transaction, key: str) -> bool:
    if key in tx.thread.seen:
        return False
    if tx.thread.run:
        raise ThreadBusy
    if tx.thread.since is None:
        tx.emit(ThreadOpened(tx.thread.ref, tx.now))
    return True


def _moment(tx: Transaction) -> float:
    """Never before the last stop, even if the clock has gone back, or the request would look overtaken by it."""
    return max(tx.now, tx.thread.stopped_at)
