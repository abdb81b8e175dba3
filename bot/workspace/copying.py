"""Writing a project's files out of its pack, where no command is running. All calls block."""
# ruff: noqa: PTH101, PTH102, PTH211  (a Path for each file would slow the copy)

import os
import stat
from contextlib import suppress

from bot.workspace.areas import ROOTS, Areas
from bot.workspace.folder import remove_at
from bot.workspace.pack import Pack, stored_size
from bot.workspace.reserve import require_room
from bot.workspace.scan import stamp, wait_until_settled
from bot.workspace.trees import Tree, TreeEntry

_BLOCK_BYTES = 4096
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW


def copy_out(areas: Areas, pack: Pack, wanted: Tree, *, present: Tree) -> Tree:
    """Makes an earlier copy, `present`, into `wanted`, and returns that with the files' stamps.

    Files keep their times, by which build tools tell what is out of date.
    """
    for folder in areas.by_prefix().values():
        folder.root.mkdir(parents=True, exist_ok=True)
    require_room(areas.files.root, max(0, disk_size(wanted) - disk_size(present)))
    host_path = areas.host_path
    for path, entry in present.items():
        if entry.is_folder and not _is_open(entry) and path not in ROOTS:
            os.chmod(host_path(path), stat.S_IRWXU)
    for path in reversed(present):
        if path not in wanted or present[path].is_folder != wanted[path].is_folder:
            remove_at(host_path(path), None)
    copied: Tree = {}
    last_change_ns = 0
    for path, entry in wanted.items():
        copied[path] = entry
        old = present.get(path)
        if entry.is_folder:
            if path not in ROOTS:
                _make_folder(host_path(path))
        elif old and entry.matches(old) and entry.modified_ns == old.modified_ns:
            copied[path] = old
        elif stat.S_ISLNK(entry.mode):
            remove_at(host_path(path), None)
            os.symlink(entry.content, host_path(path))
        else:
            status = _write_file(host_path(path), pack, entry)
            copied[path] = entry._replace(mode=status.st_mode, stamp=stamp(status))
            last_change_ns = status.st_ctime_ns
    for path, entry in reversed(wanted.items()):
        if entry.is_folder and path not in ROOTS:
            os.chmod(host_path(path), stat.S_IMODE(entry.mode))
    wait_until_settled(last_change_ns)
    return copied


def disk_size(tree: Tree) -> int:
    return sum(_BLOCK_BYTES + (stored_size(entry) if entry.extents else entry.size) for entry in tree.values())


def _is_open(folder: TreeEntry) -> bool:
    return folder.mode & stat.S_IRWXU == stat.S_IRWXU


def _make_folder(path: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(path, stat.S_IRWXU)
        return
    if not stat.S_ISDIR(os.lstat(path).st_mode):  # nothing may be written through a link
        raise NotADirectoryError(0, "Not a folder", path)
    os.chmod(path, stat.S_IRWXU)


def _write_file(path: str, pack: Pack, entry: TreeEntry) -> os.stat_result:
    mode = entry.mode & 0o777
    try:
        file = os.open(path, NEW_FILE, mode)
    except FileExistsError:
        remove_at(path, None)
        file = os.open(path, NEW_FILE, mode)
    try:
        pack.copy_to(entry, file)
        os.utime(file, ns=(entry.modified_ns, entry.modified_ns))
        status = os.fstat(file)
        if stat.S_IMODE(status.st_mode) == mode:
            return status
        os.fchmod(file, mode)  # the umask took some of it
        return os.fstat(file)
    finally:
        os.close(file)
