"""Stops that the database could not take. Each is the name of an empty file, which a full disk still has room for.

Every function blocks.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from bot.core.events import StopRequested
from bot.core.inputs import Person, ThreadRef
from bot.store import folders

_FOLDER = "stops"
_LONGEST_NAME = 255  # of a file; the person's name comes last, and may be cut


def prepare(data_dir: Path) -> None:
    """A folder does take room, so it is made ahead."""
    (data_dir / _FOLDER).mkdir(mode=0o700, exist_ok=True)


def write(data_dir: Path, thread: ThreadRef, stop: StopRequested) -> None:
    who = (stop.by.id, stop.by.name) if stop.by else ("", "")
    parts = (folders.name_of(thread.key), repr(stop.at), *who)
    name = ",".join(quote(part, safe="") for part in parts)
    (data_dir / _FOLDER / name[:_LONGEST_NAME]).touch(mode=0o600)
    folders.flush(data_dir / _FOLDER)


def read(data_dir: Path, threads: Sequence[ThreadRef]) -> dict[ThreadRef, StopRequested]:
    """The latest of each thread that has any."""
    by_name = {folders.name_of(thread.key): thread for thread in threads}
    found = []
    for path in (data_dir / _FOLDER).iterdir():
        with suppress(ValueError, KeyError):  # someone else's file, or another thread's note
            name, at, person_id, person_name = map(unquote, path.name.split(","))
            by = Person(person_id, person_name) if person_id else None
            found.append((by_name[name], StopRequested(by, float(at))))
    return dict(sorted(found, key=lambda note: note[1].at))


def remove(data_dir: Path, thread: ThreadRef) -> None:
    for path in (data_dir / _FOLDER).glob(f"{folders.name_of(thread.key)},*"):
        path.unlink(missing_ok=True)
