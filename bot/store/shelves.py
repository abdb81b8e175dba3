"""What every shelf refuses, and the shelf that is files in the data folder."""

import shutil
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from bot.core.errors import RecordRefused
from bot.core.shelf import MAX_ITEM_BYTES
from bot.store import folders

_LONGEST_NAME = 255  # of a file
_MARK = "="  # begins each name, so that none is empty or "..", and none is taken for a draft


def check_item(scope: str, name: str, data: bytes) -> None:
    if len(data) > MAX_ITEM_BYTES:
        raise RecordRefused(f"an item of {len(data):,} bytes cannot be stored. The limit is {MAX_ITEM_BYTES:,}.")
    if any(len(_encoded(text)) > _LONGEST_NAME for text in (scope, name)):
        raise RecordRefused("an item with so long a name cannot be stored.")


class FolderShelf:
    def __init__(self, in_folder: Callable[..., Awaitable[Any]]) -> None:
        """`in_folder` takes a purpose, a blocking function of the data folder, and its further arguments."""
        self._in_folder = in_folder

    async def put(self, scope: str, name: str, data: bytes) -> None:
        check_item(scope, name, data)
        await self._in_folder("store a thread's files", _put, scope, name, data)

    async def add(self, scope: str, name: str, data: bytes) -> bool:
        check_item(scope, name, data)
        return bool(await self._in_folder("store a thread's files", _add, scope, name, data))

    async def get(self, scope: str, name: str) -> bytes | None:
        data: bytes | None = await self._in_folder("read a thread's files", _get, scope, name)
        return data

    async def sizes(self, scope: str) -> dict[str, int]:
        return dict(await self._in_folder("list a thread's files", _sizes, scope))

    async def remove(self, scope: str, names: Collection[str]) -> None:
        await self._in_folder("remove a thread's files", _remove, scope, names)

    async def clear(self, scope: str) -> None:
        await self._in_folder("remove a thread's files", _clear, scope)

    async def scopes(self, prefix: str) -> list[str]:
        return list(await self._in_folder("list threads' files", _scopes, prefix))


def _put(data_dir: Path, scope: str, name: str, data: bytes) -> None:
    folders.write_flushed(_folder_of(data_dir, scope) / _encoded(name), data)


def _add(data_dir: Path, scope: str, name: str, data: bytes) -> bool:
    path = _folder_of(data_dir, scope) / _encoded(name)
    folders.make(path.parent)  # a file in the way of a folder must not pass for the item
    with suppress(FileExistsError):
        folders.write_flushed(path, data, replaces=False)
        return True
    return False


def _get(data_dir: Path, scope: str, name: str) -> bytes | None:
    with suppress(FileNotFoundError):
        return (_folder_of(data_dir, scope) / _encoded(name)).read_bytes()
    return None


def _sizes(data_dir: Path, scope: str) -> dict[str, int]:
    sizes = {}
    for path in _folder_of(data_dir, scope).glob(f"{_MARK}*"):
        with suppress(FileNotFoundError):
            sizes[_decoded(path.name)] = path.stat().st_size
    return sizes


def _remove(data_dir: Path, scope: str, names: Collection[str]) -> None:
    for name in names:
        (_folder_of(data_dir, scope) / _encoded(name)).unlink(missing_ok=True)


def _clear(data_dir: Path, scope: str) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(_folder_of(data_dir, scope))


def _scopes(data_dir: Path, prefix: str) -> list[str]:
    found = data_dir.glob(f"shelf/{_encoded(prefix)}*")
    return sorted(_decoded(folder.name) for folder in found if any(folder.glob(f"{_MARK}*")))


def _folder_of(data_dir: Path, scope: str) -> Path:
    return data_dir / "shelf" / _encoded(scope)


def _encoded(text: str) -> str:
    return _MARK + quote(text, safe="", errors="surrogatepass")


def _decoded(name: str) -> str:
    return unquote(name.removeprefix(_MARK), errors="surrogatepass")
