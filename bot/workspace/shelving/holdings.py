"""Which of the things in a thread's folder are saved. The rest is made anew in each pod. All calls block."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bot.core.errors import StoreError
from bot.core.masking import Mask
from bot.workspace.base import WorkspaceError
from bot.workspace.checkpoints import pack_in_use
from bot.workspace.folder import printable, remove_tree
from bot.workspace.halting import Check, wait_for_lock
from bot.workspace.layout import Layout
from bot.workspace.shelving.parts import Manifest, Transfer
from bot.workspace.shelving.reading import Reader
from bot.workspace.shelving.replica import Replica

_MOST_LOOKS = 3


class ShelfFailed(WorkspaceError, StoreError):
    """So a caller that waits for the database can try again."""


def changeable_folders(layout: Layout) -> tuple[Path, ...]:
    return layout.files, layout.command_home, layout.agent_home, layout.tmp


def empty_folder(folder: Path) -> None:
    for path in folder.glob("*"):
        remove_tree(path)


def store_thread(layout: Layout, replica: Replica, transfer: Transfer) -> Manifest:
    for _ in range(_MOST_LOOKS):
        was_still = replica.look(partial(_read_thread, layout, transfer.check), transfer)
        if was_still:
            break
    return replica.store(transfer)


def _read_thread(layout: Layout, check: Check, reader: Reader) -> bool:
    """In this order, so that the files are never older than the mark and the checkpoints that speak of them."""
    reader.read(layout.ready_file.name)
    _read_checkpoints(layout, check, reader)
    were_still = [reader.read(folder.name) for folder in changeable_folders(layout)]
    return all(were_still)


def _read_checkpoints(layout: Layout, check: Check, reader: Reader) -> None:
    if not layout.pack.exists():
        return
    with layout.pack.open("rb") as pack:
        wait_for_lock(pack.fileno(), check)
        reader.read(layout.checkpoints.name, leaving_out=(layout.pack.name, layout.edition.name, "draft"))
        size = min(pack_in_use(layout), layout.pack.stat().st_size)
    reader.read_appended(str(layout.pack.relative_to(layout.base)), size)


@contextmanager
def explaining(doing: str, mask: Mask) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{printable(mask(str(error.filename))[:200])}: " if error.filename else ""
        raise WorkspaceError(f"Cannot {doing}: {where}{error.strerror or error}.") from None
    except StoreError as error:
        raise ShelfFailed(f"Cannot {doing}. {error}") from None
    except EOFError:
        raise WorkspaceError(f"Cannot {doing}: a list of files is cut short.") from None
