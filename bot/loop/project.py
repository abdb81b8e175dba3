"""The files under `.agent/`. Secrets are masked in what is read and written, and `tasks.json` is never rewritten."""

import asyncio
import codecs
import hashlib
from collections.abc import Mapping

from bot.core.errors import SetupError
from bot.core.masking import Mask, masked
from bot.loop.items import items_in, without_item
from bot.loop.tasks import TASKS, Task, parse_tasks
from bot.workspace.base import Workspace

PROMPT = ".agent/PROMPT.md"
STEERING = ".agent/STEERING.md"
LOG = ".agent/logs/LOG.md"
HISTORY = ".agent/history"
READ_ONLY = (PROMPT, STEERING)  # they speak with a person's voice, so the agent may not write them
MAX_TEXT_BYTES = 200_000
MAX_DATA_BYTES = 20_000_000


class Project:
    def __init__(self, workspace: Workspace, mask: Mask = str) -> None:
        """The workspace is the loop's own way in, where nothing is read-only."""
        self._workspace = workspace
        self._mask = mask

    async def check_layout(self) -> None:
        root = self._workspace.inside
        for path in (PROMPT, TASKS):
            if not await self._workspace.exists(path):
                raise SetupError(f"There is no {path} in {root}. `steerbot loop --init` makes one.")
        if not await self._workspace.exists(".git"):
            raise SetupError(f"{root} is not the top of a git repository. Run `git init` there first.")

    async def check(self) -> None:
        """Raises `SetupError` unless a loop can start here."""
        await self.check_layout()
        await self.prompt()
        await self.tasks()

    async def add_missing(self, files: Mapping[str, str]) -> list[str]:
        """Returns the paths that it wrote."""
        missing = [path for path in files if not await self._workspace.exists(path)]
        for path in missing:
            await self.write(path, files[path])
        return missing

    async def write(self, path: str, text: str) -> None:
        text = await asyncio.to_thread(masked, text, self._mask)
        await self._workspace.write(path, text.encode())

    async def prompt(self) -> str:
        return _decode(await self._read(PROMPT, MAX_TEXT_BYTES), PROMPT)

    async def tasks(self) -> list[Task]:
        return await asyncio.to_thread(parse_tasks, await self._read(TASKS, MAX_DATA_BYTES), self._mask)

    async def steering_text(self) -> str:
        return _decode(await self._read_if_there(STEERING, MAX_TEXT_BYTES), STEERING)

    async def items_in(self, steering_text: str) -> list[str]:
        return await asyncio.to_thread(items_in, steering_text, self._mask)

    async def items(self) -> list[str]:
        return await self.items_in(await self.steering_text())

    async def remove_item(self, item: str, copies: int) -> None:
        def change(old: bytes) -> bytes:
            mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
            return mark + without_item(_decode(old, STEERING), item, copies, self._mask).encode()

        while (await self.items()).count(item) >= copies:  # a person's save may have put it back
            await self._workspace.rewrite(STEERING, change)

    async def log_digest(self) -> str:
        log = await self._read_if_there(LOG, MAX_DATA_BYTES)
        return (await asyncio.to_thread(hashlib.sha256, log)).hexdigest()[:16]

    async def add_to_log(self, entry: str) -> None:
        """Newest first: under the rule that ends the heading, if there is one."""
        log = await self._read_if_there(LOG, MAX_DATA_BYTES)
        heading, rule, older = log.partition(b"\n---\n")
        new = f"\n{masked(entry, self._mask)}\n".encode()
        has_heading = rule and b"\n## " not in b"\n" + heading
        whole = heading + rule + new + older if has_heading else new + log
        await self._workspace.write(LOG, whole.lstrip(b"\n"))

    async def _read_if_there(self, path: str, limit: int) -> bytes:
        return await self._read(path, limit) if await self._workspace.exists(path) else b""

    async def _read(self, path: str, limit: int) -> bytes:
        data = await self._workspace.read(path, limit + 1)
        if len(data) > limit:
            raise SetupError(f"{path} is over {limit:,} bytes. Shorten it.")
        return data


def _decode(data: bytes, path: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
