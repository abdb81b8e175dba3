"""Protecting paths of a thread's workspace. Only people do, and only some of them can lift a protection."""

from collections.abc import Sequence

from bot.core.events import MessageReceived, PathChecked, Protected, ProtectionRenewed, Unprotected
from bot.core.inputs import Person
from bot.core.paths import MAX_PROTECTED, covering, paths_in
from bot.core.policy import Policy
from bot.core.posts import notice
from bot.core.rules import inbox
from bot.core.spec import UndoJob
from bot.core.state import Thread
from bot.core.text import brief
from bot.core.transaction import Transaction

_TO_THE_MODEL = {
    "protect": "I have protected these, so nothing can change, rename or delete them. Do not try to: {}",
    "unprotect": "I have lifted the protection of these: {}",
}


def in_force(thread: Thread, policy: Policy) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*policy.rules.protect, *thread.protections)))


def protect(tx: Transaction, message: MessageReceived, text: str) -> str:
    """Returns the objection, if there is one; as does `unprotect`."""
    try:
        paths = paths_in(text)
    except ValueError as error:
        return f"Nothing was protected: {error}."
    for path in paths:
        if path in tx.thread.protections and tx.thread.protections[path].at < message.at:
            tx.emit(ProtectionRenewed(path, message.at))  # so that no earlier lifting, arriving late, ends it
    new = [path for path in paths if path not in tx.thread.protections]
    if not new:
        return f"Already protected: {', '.join(paths)}." if paths else "Name a file or folder: !protect db/migrations"
    if len(tx.thread.protections) + len(new) > MAX_PROTECTED:
        return f"Nothing was protected: a thread can have {MAX_PROTECTED} protections. Name a folder that holds them."
    latest = tx.thread.run or tx.thread.last_run
    requester = latest.requester if latest else message.author
    for path in new:
        tx.emit(Protected(path, message.author, requester, message.at))
    tx.post(notice(f"🔒 Protected in this thread, from the next call on: {', '.join(new)}. !unprotect lifts that."))
    _steer(tx, message, new)
    return ""


def unprotect(tx: Transaction, message: MessageReceived, text: str) -> str:
    try:
        paths = paths_in(text)
    except ValueError as error:
        return f"Nothing was lifted: {error}."
    objections = [_objection(tx, path, message.author, message.at) for path in paths] or ["Name a protected path."]
    if any(objections):
        return " ".join(["Nothing was lifted.", *filter(None, objections[:5])])
    for path in paths:
        tx.emit(Unprotected(path, message.author))
    remaining = dict.fromkeys(other for path in paths for other in covering(path, in_force(tx.thread, tx.policy)))
    still = f" Another protection still covers {', '.join(remaining)}." if remaining else ""
    tx.post(notice(f"🔓 Lifted: {', '.join(paths)}.{still}"))
    _steer(tx, message, paths)
    return ""


def _objection(tx: Transaction, path: str, by: Person, at: float) -> str:
    protection = tx.thread.protections.get(path)
    if protection is None and covering(path, tx.policy.rules.protect):
        return f"{path} is protected for the whole channel, which only the operator can change, in steerbot.toml."
    if protection is None:
        return f"{path} is not among this thread's protections: {', '.join(tx.thread.protections) or 'it has none'}."
    if at < protection.at:
        return f"That was sent before {path} was last protected."
    is_approver = tx.policy.names_as_approver(by) if tx.policy.approvers else by.id == protection.requester.id
    if by.id == protection.by.id or is_approver:
        return ""
    return f"Only {brief(protection.by.name, 30)}, who protected {path}, or an approver can lift that."


def _steer(tx: Transaction, command: MessageReceived, paths: Sequence[str]) -> None:
    """The cap on steers spares it. A later run learns of protections from its system prompt."""
    run = tx.thread.run
    if run and not run.stop and not isinstance(run.spec.job, UndoJob) and command.at >= tx.thread.stopped_at:
        inbox.steer(tx, inbox.beside(command, _TO_THE_MODEL[command.command].format(", ".join(paths))))


def note_found(tx: Transaction, found: dict[str, bool]) -> None:
    """A mistyped path protects nothing that matters, so people hear of one that is not there."""
    paths = [path for path in found if path in tx.thread.unchecked_paths]
    for path in paths:
        tx.emit(PathChecked(path, found[path]))
    if missing := [path for path in paths if not found[path]]:
        text = f"Protected, but not in the workspace: {', '.join(missing)}. Nothing can be made there."
        tx.post(notice(f"{text} If you meant another path, !protect that one, from the workspace's root."))
