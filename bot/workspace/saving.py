"""The files that the bot itself puts in a workspace: people's attachments, and long outputs. All calls block."""

import os
import re
import secrets
import stat
from typing import BinaryIO

from bot.workspace.base import OUTPUTS, SAVED
from bot.workspace.checkpoints import Checkpoints
from bot.workspace.folder import Folder, remove_at

MAX_NAME_BYTES = 120
MAX_OUTPUTS_BYTES = 64 * 2**20


def save_attachment(store: Checkpoints, name: str, data: bytes | BinaryIO) -> str:
    return _save(store, SAVED, name, data, keep=True)


def save_output(store: Checkpoints, name: str, data: bytes) -> str:
    path = _save(store, OUTPUTS, name, data, keep=False)
    _drop_old_outputs(store.areas.files, newest=path)
    return path


def _save(store: Checkpoints, folder: str, name: str, data: bytes | BinaryIO, *, keep: bool) -> str:
    files = store.areas.files
    for step in dict.fromkeys((SAVED, folder)):
        with files.locate(step, follow=False) as (parent, last_name, _):
            try:
                if not stat.S_ISDIR(os.lstat(last_name, dir_fd=parent).st_mode):  # a command put it there
                    os.unlink(last_name, dir_fd=parent)
            except FileNotFoundError:
                break
    if not files.exists(f"{SAVED}/.gitignore"):
        files.write(f"{SAVED}/.gitignore", b"*\n")
        store.note_saved(f"{SAVED}/.gitignore", keep=True)
    path = f"{folder}/{secrets.token_hex(4)}-{_plain_file_name(name)}"
    files.write(path, data)
    store.note_saved(path, keep=keep)
    return path


def _drop_old_outputs(files: Folder, *, newest: str) -> None:
    statuses = {path: entry.stat(follow_symlinks=False) for path, _, entry in files.walk(OUTPUTS, lambda *_: True)}
    total = 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns, reverse=True):
        total += statuses[path].st_size
        if total > MAX_OUTPUTS_BYTES and path != newest:
            with files.locate(path, follow=False) as (parent, name, _):
                remove_at(name, parent)


def _plain_file_name(name: str) -> str:
    last_part = re.split(r"[/\\]", name)[-1]
    plain = re.sub(r"[^\w.-]+", "_", last_part)
    ending = plain.encode()[-MAX_NAME_BYTES:].decode(errors="ignore")  # the end has the extension
    return ending.lstrip(".") or "file"
