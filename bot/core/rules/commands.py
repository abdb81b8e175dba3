"""What each command does. A reply that only the caller needs is returned; a change to the thread is posted in it."""

from dataclasses import replace

from bot.core import reports
from bot.core.commands import COMMANDS, Command, usage
from bot.core.events import ContextCleared, GrantsRevoked, MessageReceived, ModeSet, MuteSet, StopRequested
from bot.core.posts import notice
from bot.core.rules import details, inbox, pausing, protection, runs, undo, withholding
from bot.core.spec import DEFAULT_ITERATIONS, BusyMode, LoopJob
from bot.core.text import duration
from bot.core.transaction import Transaction

_NEED_AN_IDLE_THREAD = ("new", "undo", "loop")
_STARTING_WORK = ("restart", "undo", "loop")
_MAX_ITERATION_DIGITS = 5
_MODES: dict[BusyMode, str] = {
    "steer": "A reply now steers the run.",
    "queue": "A reply now waits as a follow-up.",
    "interrupt": "A reply now stops the run and starts a new one.",
}


def run(tx: Transaction, command: Command, message: MessageReceived) -> str:
    name = command.name
    if command.is_for_the_model and (message.text or message.files):
        inbox.put_to_work(tx, message, "queue" if name == "later" else "steer")
        return ""
    inbox.record(tx, message, "command")
    if message.files:
        tx.post(notice(f"!{name} takes no files. Attach them to a message of their own."))
    if COMMANDS[name].text == "required" and not command.text:
        return f"!{name} needs text after it: {usage(name)}"
    if tx.thread.run and name in _NEED_AN_IDLE_THREAD:
        return f"!{name} needs an idle thread. Wait for the run to end, or stop it first."
    if name in _STARTING_WORK and inbox.is_stale(tx, message):
        return f"I found that !{name} only {duration(tx.now - message.at)} after it was sent. Send it again to run it."
    match name:
        case "stop":
            return _stop(tx, message)
        case "pause":
            return _pause(tx, message, command.text)
        case "resume":
            _steer_while_paused(tx, message, command.text)
            return pausing.resume(tx, message.author, message.at)
        case "protect":
            return protection.protect(tx, message, command.text)
        case "unprotect":
            return protection.unprotect(tx, message, command.text)
        case "details":
            return details.request(tx, message.author)
        case "restart":
            return _restart(tx, message, command.text)
        case "undo":
            return undo.begin(tx, message.author, message.at)
        case "loop":
            return _loop(tx, message, command.text)
        case "new":
            return _new(tx)
        case "mute":
            return _mute(tx)
        case "mode":
            return _mode(tx, command.text)
        case "revoke":
            return _revoke(tx, command.text)
        case "status":
            return reports.status(tx.thread, tx.policy, tx.now)
        case "help":
            return reports.help_text()
    raise ValueError(f"!{name} is a command for the channel, not for a thread")


def _stop(tx: Transaction, message: MessageReceived) -> str:
    if runs.request_stop(tx, StopRequested(message.author, message.at)):
        return ""
    if tx.thread.run:
        return "That stop was sent before this run began, so it goes on."
    last = tx.thread.last_run
    if last and last.stop and last.stop.at == message.at:
        return ""  # it ended that run before its message could be stored
    return "" if withholding.withhold(tx, message.at) else "Nothing is running."


def _pause(tx: Transaction, message: MessageReceived, text: str) -> str:
    objection = pausing.pause(tx, message.author, message.at)
    _steer_while_paused(tx, message, text)
    return objection


def _steer_while_paused(tx: Transaction, message: MessageReceived, text: str) -> None:
    if text and tx.thread.run and tx.run.pause:
        inbox.put_to_work(tx, inbox.beside(message, text), "steer")


def _restart(tx: Transaction, message: MessageReceived, text: str) -> str:
    if message.at < tx.thread.stopped_at:
        return "That restart was overtaken by a later stop."
    if tx.thread.run is None:
        runs.restart(tx, message.author, message.at, text)
    elif not runs.request_stop(tx, StopRequested(message.author, message.at, "restart", text)):
        return "That restart was sent before this run began, so it goes on."
    return ""


def _loop(tx: Transaction, message: MessageReceived, text: str) -> str:
    text = text or str(DEFAULT_ITERATIONS)
    if not text.isdecimal() or len(text) > _MAX_ITERATION_DIGITS or int(text) == 0:
        return "!loop takes a number of iterations, such as !loop 10."
    runs.start(tx, message.author, message.at, replace(runs.new_task(tx.thread), job=LoopJob(limit=int(text))))
    return ""


def _new(tx: Transaction) -> str:
    tx.emit(ContextCleared())
    tx.post(notice("The context is cleared. The files are kept."))
    return ""


def _revoke(tx: Transaction, words: str) -> str:
    grants = sorted(tx.thread.grants)
    revoked = tuple(grant for grant in grants if words.strip("\"'`“”<>").lower() in grant.lower())
    if not revoked:
        return (
            f"No grant has those words. These are in force:\n{reports.listed(grants)}"
            if grants
            else "There is no grant."
        )
    tx.emit(GrantsRevoked(revoked))
    tx.post(notice(f"These need approval again:\n{reports.listed(revoked, limit=None)}"))
    return ""


def _mute(tx: Transaction) -> str:
    if tx.thread.ref.direct:
        return "Every message here is for me, so there is nothing to mute."
    tx.emit(MuteSet(not tx.thread.muted))
    tx.post(notice("Muted: only mentions count. !mute again undoes this." if tx.thread.muted else "Unmuted."))
    return ""


def _mode(tx: Transaction, text: str) -> str:
    for mode, meaning in _MODES.items():
        if mode == text.lower().strip("\"'`."):
            tx.emit(ModeSet(mode))
            tx.post(notice(f"Mode: {mode}. {meaning}"))
            return ""
    mode = tx.thread.busy_mode(tx.policy.busy_mode)
    return f"The mode is {mode}. To change it, send !mode steer, !mode queue or !mode interrupt."
