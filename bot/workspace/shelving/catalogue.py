"""What the shelf holds for threads and projects, who still needs it, and the removal of the rest.

The names of scopes and items are stored, so they outlast a version.
"""

import asyncio
import hashlib
import json
import time
from pathlib import Path
from typing import Any

from bot.core.shelf import Shelf
from bot.workspace.projects import UNUSED_SECONDS
from bot.workspace.shelving.heads import Heads
from bot.workspace.shelving.parts import Damaged, split
from bot.workspace.trees import load_heading

# An edition is stored before it is the current one, and is handed out before its thread is pinned to it.
GRACE_SECONDS = 600

_THREAD = "thread-"
_USERS = "users-"
_PIN = "pin."
_USED = "used"
_FACTS = "facts"
_LIST = "list-"


def setup_scope(key: str) -> str:
    """The thread in which a project's set-up runs. It is always the same, so what a bot that died left is replaced."""
    return hashlib.sha256(f"set-up of {key}".encode()).hexdigest()[:16]


class Catalogue:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._unneeded_since: dict[str, float] = {}  # by an edition's scope

    def thread(self, scope: str) -> Heads:
        return Heads(self.shelf, f"{_THREAD}{scope}")

    def mirror(self, key: str) -> Heads:
        return Heads(self.shelf, f"mirror-{key}")

    def project(self, key: str) -> Heads:
        """Its pack and lists. The note of a save is the id of the current edition."""
        return Heads(self.shelf, f"project-{key}")

    def users(self, key: str) -> str:
        """The scope that says who needs a project."""
        return f"{_USERS}{key}"

    async def put_edition(self, key: str, edition: str, list_file: Path) -> None:
        scope = _edition_scope(key, edition)
        data = await asyncio.to_thread(list_file.read_bytes)
        for number, part in enumerate(split(data)):
            await self.shelf.put(scope, f"{_LIST}{number:04}", part)
        facts = (await asyncio.to_thread(load_heading, list_file)).facts
        await self.shelf.put(scope, _FACTS, json.dumps(facts).encode())

    async def has_edition(self, key: str, edition: str) -> bool:
        return _FACTS in await self.shelf.sizes(_edition_scope(key, edition))

    async def edition_parts(self, key: str, edition: str) -> list[str]:
        names = await self.shelf.sizes(_edition_scope(key, edition))
        if _FACTS not in names:
            raise _edition_missing()
        return sorted(name for name in names if name.startswith(_LIST))

    async def edition_part(self, key: str, edition: str, name: str) -> bytes | None:
        return await self.shelf.get(_edition_scope(key, edition), name)

    async def facts(self, key: str, edition: str) -> dict[str, Any]:
        data = await self.edition_part(key, edition, _FACTS)
        if data is None:
            raise _edition_missing()
        facts: dict[str, Any] = json.loads(data)
        return facts

    async def note_use(self, key: str) -> None:
        await self.shelf.put(self.users(key), _USED, str(time.time()).encode())

    async def pin(self, key: str, scope: str, edition: str) -> None:
        """The project and that edition stay for as long as the thread has a save, which it must have already."""
        await self.shelf.add(self.users(key), _pin_name(scope, edition), b"")

    async def end_setup(self, key: str, checkout: str) -> None:
        """Removes the thread in which set-up ran, unless another process has begun its own there, and its edition."""
        scope = setup_scope(key)
        if (await self.thread(scope).latest()).edition == checkout:
            await self.thread(scope).clear()
        await self.shelf.remove(self.users(key), [_pin_name(scope, checkout)])
        await self.shelf.clear(_edition_scope(key, checkout))

    async def remove_unused(self) -> list[str]:
        """Returns the keys of the projects that stay."""
        keys = [scope.removeprefix(_USERS) for scope in await self.shelf.scopes(_USERS)]
        pins = {key: await self._pins(key) for key in keys}
        # After the pins, so that a new thread's is not taken for that of one which has gone.
        threads = {scope.removeprefix(_THREAD) for scope in await self.shelf.scopes(_THREAD)} if keys else set()
        staying = []
        unneeded: list[str] = []
        for key in keys:
            needed = {edition for scope, edition in pins[key].values() if scope in threads}
            if stale := [name for name, (scope, _) in pins[key].items() if scope not in threads]:
                await self.shelf.remove(self.users(key), stale)
            has_threads = any(scope in threads and scope != setup_scope(key) for scope, _ in pins[key].values())
            if has_threads or await self._was_used_lately(key):
                staying.append(key)
                unneeded += await self._editions_besides(key, needed)
            else:
                await self._remove_project(key)
        await self._remove_after_grace(unneeded)
        return staying

    async def _pins(self, key: str) -> dict[str, tuple[str, str]]:
        """The thread and the edition of each, by its name."""
        names = [name for name in await self.shelf.sizes(self.users(key)) if name.startswith(_PIN)]
        parted = {name: name.removeprefix(_PIN).rpartition(".") for name in names}
        return {name: (scope, edition) for name, (scope, _, edition) in parted.items()}

    async def _was_used_lately(self, key: str) -> bool:
        used = await self.shelf.get(self.users(key), _USED)
        return time.time() - float(used or 0) <= UNUSED_SECONDS

    async def _editions_besides(self, key: str, needed: set[str]) -> set[str]:
        stored = await self.shelf.scopes(_edition_scope(key, ""))
        current = ((await self.project(key).latest()).note or b"").decode()
        return set(stored) - {_edition_scope(key, edition) for edition in (*needed, current)}

    async def _remove_after_grace(self, scopes: list[str]) -> None:
        now = time.monotonic()
        self._unneeded_since = {scope: self._unneeded_since.get(scope, now) for scope in scopes}
        for scope, since in list(self._unneeded_since.items()):
            if now - since >= GRACE_SECONDS:
                await self.shelf.clear(scope)

    async def _remove_project(self, key: str) -> None:
        """In this order, so that what an interrupted removal leaves is whole, and is found again."""
        await self.thread(setup_scope(key)).clear()
        await self.project(key).clear()
        await self.mirror(key).clear()
        for scope in await self.shelf.scopes(_edition_scope(key, "")):
            await self.shelf.clear(scope)
        await self.shelf.clear(self.users(key))


def _pin_name(scope: str, edition: str) -> str:
    return f"{_PIN}{scope}.{edition}"


def _edition_scope(key: str, edition: str) -> str:
    return f"edition-{key}-{edition}"


def _edition_missing() -> Damaged:
    return Damaged("their edition of the project is missing")
