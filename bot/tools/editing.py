"""Tools that change files. A change is whole or does not happen, and a file keeps its encoding and line ends."""

from typing import Any

from pydantic import AliasChoices, Field, model_validator

from bot.concurrency import in_own_thread
from bot.core.effects import Effect
from bot.core.masking import Mask
from bot.core.text import count, head_and_tail
from bot.tools.base import Arguments, Plan, Result, Scene, ToolError, tool
from bot.tools.files import PATH, numbered
from bot.tools.nearest import differences, nearest_lines
from bot.tools.replacing import MAX_FILE_BYTES, Edited, NoMatch, Replacement, apply_edits, in_the_form_of, which
from bot.workspace import cuts
from bot.workspace.base import FileTooLargeError

_LINES_AROUND = 2
_MAX_SHOWN_CHARS = 4_000
_MAX_LINE_CHARS = 400


class WriteFile(Arguments):
    """Create a file, and any folders that it needs, or replace all of one. To change part of a file, use edit_file."""

    path: str = PATH
    content: str


class Edit(Arguments):
    old: str = Field(min_length=1, validation_alias=AliasChoices("old", "old_string"))
    new: str = Field(validation_alias=AliasChoices("new", "new_string"))
    replace_all: bool = False


class EditFile(Arguments):
    """Replace exact text in a file, and see the changed lines. Copy each `old` from the file, with its indentation,
    without line numbers, and long enough to match only once. The edits apply in order, all of them or none."""

    path: str = PATH
    edits: list[Edit] = Field(min_length=1, max_length=100)

    @model_validator(mode="before")
    @classmethod
    def _take_a_lone_edit(cls, given: dict[str, Any]) -> dict[str, Any]:
        edit = {name: value for name, value in given.items() if name != "path"}
        if "edits" in given or not edit:
            return given
        return {name: given[name] for name in given.keys() - edit.keys()} | {"edits": [edit]}


@tool("write_file", WriteFile)
def write_file(call: WriteFile, scene: Scene) -> Plan:
    async def run() -> Result:
        workspace = scene.workspace
        old = await workspace.read(call.path, MAX_FILE_BYTES) if await workspace.exists(call.path) else b""
        data = await in_own_thread(lambda: in_the_form_of(old, call.content, call.path))
        await workspace.write(call.path, data)
        text = f"Wrote {len(data):,} bytes to {call.path}."
        if data != call.content.encode(errors="replace"):
            text += " It has the encoding and line ends that it had before, or declares."
        return Result(text, guidance=await workspace.instructions_near(call.path))

    return Plan(Effect.REVERSIBLE, call.path, run)


@tool("edit_file", EditFile)
def edit_file(call: EditFile, scene: Scene) -> Plan:
    edits = [Replacement(edit.old, edit.new, edit.replace_all) for edit in call.edits]

    async def run() -> Result:
        outcomes: list[Edited] = []

        def change(data: bytes) -> bytes:
            outcomes.append(apply_edits(data, edits, call.path))
            return outcomes[-1].data

        try:
            await scene.workspace.edit(call.path, change, MAX_FILE_BYTES)
        except FileTooLargeError:
            raise ToolError(f"{call.path} is too large to edit. Use sed in the shell.") from None
        except NoMatch as miss:
            raise ToolError(await _explain(miss, call, scene.mask)) from None
        edited = outcomes[-1]
        lines = await in_own_thread(lambda: _changed_lines(edited, scene.mask))
        text = f"Made {count(edited.matches, 'replacement')} in {call.path}:\n{lines}"
        return Result(text, guidance=await scene.workspace.instructions_near(call.path))

    return Plan(Effect.REVERSIBLE, call.path, run)


def _changed_lines(edited: Edited, mask: Mask) -> str:
    lines = _masked_lines(edited.text, mask)
    parts: list[range] = []
    line = position = 0
    for start, end in edited.spans:
        line += edited.text.count("\n", position, start)
        position = start
        last = line + edited.text.count("\n", start, max(start, end - 1))
        part = range(max(0, line - _LINES_AROUND), last + _LINES_AROUND + 1)
        if parts and part.start <= parts[-1].stop:
            parts[-1] = range(parts[-1].start, max(part.stop, parts[-1].stop))
        else:
            parts.append(part)
    return _show(lines, parts)


async def _explain(miss: NoMatch, call: EditFile, mask: Mask) -> str:
    def explain() -> str:
        old = call.edits[miss.index].old
        opening = f"{which(miss.index, len(call.edits))} is not in {call.path}. Nothing was changed."
        lines = _masked_lines(miss.text, mask)
        near = nearest_lines(lines, old)
        if near is None:
            return f"{opening} No text is close to it, so read the file again."
        found = differences(old, "\n".join(lines[near.start : near.stop]))
        return "\n".join([f"{opening} The nearest text:", _show(lines, [near]), *found])

    return await in_own_thread(explain)


def _masked_lines(text: str, mask: Mask) -> list[str]:
    return cuts.mask_keeping_lines(text, mask).replace("\r\n", "\n").removesuffix("\n").split("\n")


def _show(lines: list[str], parts: list[range]) -> str:
    shown = []
    for part in parts:
        short = (
            line if len(line) <= _MAX_LINE_CHARS else f"{line[:_MAX_LINE_CHARS]}…"
            for line in lines[part.start : part.stop]
        )
        shown.append(numbered(short, part.start + 1))
    return head_and_tail("\n…\n".join(shown), _MAX_SHOWN_CHARS)


EDITING_TOOLS = (write_file, edit_file)
